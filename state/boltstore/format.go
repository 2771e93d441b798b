package boltstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/juju/errors"
	bolt "go.etcd.io/bbolt"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
)

// This file is the format, which docs/state.md describes. Every later format
// must keep its number under formatKey in mainBucket.
const (
	formatVersion = 3

	mainBucket = "chandler" // sorts after the segments, so shares a page with the newest
	formatKey  = "format"
	headKey    = "head"
	recordsKey = "records"

	pageSize     = 4096
	checksumSize = 4
	// segmentOverhead is a little more than bbolt and the checksum add.
	segmentOverhead = 64
	// maxSegment keeps the runs of pages short enough to be found again in a
	// used file. Only a single larger record makes a larger segment.
	maxSegment = 16*pageSize - segmentOverhead
)

const errDamaged = errors.ConstError("is damaged")

func damaged(format string, args ...any) error {
	return invalid.Errorf("%w: %s", errDamaged, fmt.Sprintf(format, args...))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers a number too, so that data is good in one place only. The
// head has number 0.
func checksum(number uint64, data []byte) uint32 {
	return crc32.Update(crc32.Checksum(segmentName(number), castagnoli), castagnoli, data)
}

func seal(number uint64, data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, checksum(number, data))
}

func intact(number uint64, sealed []byte) bool {
	end := len(sealed) - checksumSize
	return end >= 0 && binary.BigEndian.Uint32(sealed[end:]) == checksum(number, sealed[:end])
}

// head says what the log consists of.
type head struct {
	Revision backend.Revision
	// Transaction is bbolt's number for the commit. It shows up an old page
	// that is whole in itself, as a write that the disk lost leaves behind.
	Transaction uint64
	// The log is the segments from First to before Next. First starts at 1.
	First, Next uint64
	// Digest is the sum of their checksums.
	Digest uint64
}

func initialise(tx *bolt.Tx) error {
	if _, err := tx.CreateBucket([]byte(mainBucket)); err != nil {
		return err
	}
	return writeHead(tx, head{Transaction: uint64(tx.ID()), First: 1, Next: 1})
}

func checkFormat(tx *bolt.Tx) error {
	main := tx.Bucket([]byte(mainBucket))
	if main == nil {
		return invalid.Errorf("is not a state file: it is a bbolt file with no %q bucket", mainBucket)
	}
	version, err := strconv.Atoi(string(main.Get([]byte(formatKey))))
	switch {
	case err != nil || version < 1:
		return damaged("it has no format version")
	case version > formatVersion:
		err := fmt.Errorf("has format %d, and this program reads only up to format %d: use a newer one", version, formatVersion)
		return errors.WithType(err, errors.NotSupported)
	}
	return nil
}

func readHead(tx *bolt.Tx) (head, error) {
	var h head
	if err := checkFormat(tx); err != nil {
		return h, err
	}
	data := tx.Bucket([]byte(mainBucket)).Get([]byte(headKey))
	if _, err := binary.Decode(data, binary.BigEndian, &h); err != nil || !intact(0, data) {
		return head{}, damaged("its head fails its checksum")
	}
	return h, nil
}

// writeHead also writes the format. Each format only adds fields and kinds of record, so
// an older file needs no more than this, in the commit that could first store one.
func writeHead(tx *bolt.Tx, h head) error {
	data, err := binary.Append(nil, binary.BigEndian, h)
	if err != nil {
		return err
	}
	main := tx.Bucket([]byte(mainBucket))
	if err := main.Put([]byte(formatKey), []byte(strconv.Itoa(formatVersion))); err != nil {
		return err
	}
	return main.Put([]byte(headKey), seal(0, data))
}

// segment is a run of records and, once sealed, their checksum. A record is its
// kind, ID and value. Each of those is a uvarint of its length plus one, then
// its bytes; a deletion has a lone zero for a value.
type segment []byte

func segmentName(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

// sizeOf is the most that a record takes in a segment, short of huge ones.
func sizeOf(r backend.Record) int64 { return int64(len(r.Kind) + len(r.ID) + len(r.Value) + 6) }

func (s segment) add(r backend.Record) segment {
	s = appendField(appendField(s, r.Kind), r.ID)
	if r.Value == nil {
		return append(s, 0)
	}
	return appendField(s, r.Value)
}

func appendField[F ~string | ~[]byte](s []byte, field F) []byte {
	return append(binary.AppendUvarint(s, uint64(len(field))+1), field...)
}

func (s segment) seal(number uint64) segment { return seal(number, s) }

func (s segment) checksum() uint64 { return uint64(binary.BigEndian.Uint32(s[len(s)-checksumSize:])) }

// footprint is the room that the segment takes in the file.
func (s segment) footprint() int64 {
	return (int64(len(s)) + segmentOverhead - checksumSize + pageSize - 1) / pageSize * pageSize
}

// each visits the records of a sealed segment. Their values are parts of it.
func (s segment) each(visit func(backend.Record)) error {
	for rest := []byte(s[:len(s)-checksumSize]); len(rest) > 0; {
		var fields [3][]byte
		for i := range fields {
			length, n := binary.Uvarint(rest)
			if n <= 0 || length > uint64(len(rest)-n)+1 {
				return damaged("a record runs past the end of its segment")
			}
			if rest = rest[n:]; length > 0 {
				fields[i], rest = rest[:length-1], rest[length-1:]
			}
		}
		visit(backend.Record{Kind: backend.Kind(fields[0]), ID: string(fields[1]), Value: fields[2]})
	}
	return nil
}

func readSegment(tx *bolt.Tx, number uint64) (segment, error) {
	bucket := tx.Bucket(segmentName(number))
	if bucket == nil {
		return nil, damaged("segment %d is missing", number)
	}
	data := bucket.Get([]byte(recordsKey))
	if !intact(number, data) {
		return nil, damaged("segment %d fails its checksum", number)
	}
	return data, nil
}

// writeSegment gives the segment a bucket, and so pages, of its own. As a plain
// value it would be written again whenever a neighbour is.
func writeSegment(tx *bolt.Tx, number uint64, s segment) error {
	bucket, err := tx.CreateBucket(segmentName(number))
	if err != nil {
		return err
	}
	return bucket.Put([]byte(recordsKey), s)
}
