package boltstore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"math"

	"github.com/chandler-go/chandler/internal/invalid"
)

// bbolt trusts its pages: on bad ones it faults or panics, also in a goroutine
// of its own, or loops. This file checks them first, with plain reads. The constants are
// those of bbolt's file format 2, which is in the machine's byte order.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10
	bucketFlag   = 0x01
	noFreelist   = math.MaxUint64

	headerSize  = 16 // of a page, and of a bucket
	elementSize = 16
	metaSize    = headerSize + 64

	// maxDepth is far more than a tree of any real size has.
	maxDepth = 64
)

var native = binary.NativeEndian

// meta is the start of page 0 or 1. Commits write the two in turn.
type meta struct {
	ID              uint64
	Kind, _         uint16
	_               uint32
	Magic, Version  uint32
	PageSize, Flags uint32
	Root, Sequence  uint64
	Freelist        uint64
	Pages           uint64
	Transaction     uint64
	Checksum        uint64
}

func (m meta) valid() bool {
	data, err := binary.Append(nil, native, m)
	if err != nil {
		return false
	}
	sum := fnv.New64a()
	_, _ = sum.Write(data[headerSize : metaSize-8])
	return m.Magic == boltMagic && m.Version == boltVersion && m.Checksum == sum.Sum64() && m.PageSize >= 512
}

// olderThan reports whether an invalid meta page is surely not the one that
// followed good: it names the commit before, and that number is not the fault.
func (m meta) olderThan(good meta) bool {
	mended := m
	mended.Transaction = good.Transaction + 1
	return m.Transaction == good.Transaction-1 && !mended.valid()
}

// newestMeta returns the meta page that bbolt will use. Given one bad page,
// bbolt silently uses the other, which may undo an acknowledged write.
func newestMeta(file io.ReaderAt, size int64) (meta, error) {
	if size == 0 {
		return meta{}, damaged("it is empty, so was truncated; restore a backup, since a new file would know nothing of what the model has made")
	}
	var metas [2]meta
	var magic bool
	for i := range metas {
		offset := int64(i) * pageSize
		if i == 1 && metas[0].valid() {
			offset = int64(metas[0].PageSize)
		}
		data := make([]byte, metaSize)
		if _, err := file.ReadAt(data, offset); err != nil && err != io.EOF {
			return meta{}, err
		}
		if _, err := binary.Decode(data, native, &metas[i]); err != nil {
			return meta{}, err
		}
		magic = magic || metas[i].Magic == boltMagic
	}
	newest, other := 0, 1
	if metas[1].valid() && (!metas[0].valid() || metas[1].Transaction > metas[0].Transaction) {
		newest, other = 1, 0
	}
	m := metas[newest]
	switch {
	case !magic:
		return m, invalid.Errorf("is not a state file, or is truncated or damaged at its start: it has no bbolt header")
	case size < 2*pageSize && !m.valid():
		return m, damaged("it is truncated to %d bytes", size)
	case !m.valid():
		return m, damaged("both meta pages fail their checksums")
	case m.Pages > uint64(size)/uint64(m.PageSize):
		return m, damaged("it is truncated to %d bytes, of %d pages of %d", size, m.Pages, m.PageSize)
	case !metas[other].valid() && !metas[other].olderThan(m):
		return m, damaged("meta page %d fails its checksum, and may hold the last write", other)
	}
	for i, each := range metas {
		if each.valid() && (each.ID != uint64(i) || each.Kind != metaPage) {
			return m, damaged("meta page %d has another page's header", i)
		}
	}
	return m, nil
}

// pageChecker reads each page at most once, so it ends on any input.
type pageChecker struct {
	file     io.ReaderAt
	pageSize uint64
	used     []bool
	// buffers has one for each depth: a page's keys are needed below it.
	buffers [maxDepth][]byte
}

// checkPages proves that bbolt can safely read and change the file. It says
// which of the pages after the two meta pages are in use, or in a stored freelist.
func checkPages(file io.ReaderAt, m meta) (used []bool, _ error) {
	c := &pageChecker{file: file, pageSize: uint64(m.PageSize), used: make([]bool, m.Pages)}
	if err := c.tree(m.Root, span{}, 0); err != nil || m.Freelist == noFreelist {
		return c.used, err
	}
	return c.used, c.freelist(m.Freelist)
}

func (c *pageChecker) claim(id uint64) error {
	switch {
	case id < 2 || id >= uint64(len(c.used)):
		return damaged("page %d is out of range", id)
	case c.used[id]:
		return damaged("page %d is used twice", id)
	}
	c.used[id] = true
	return nil
}

// read claims and returns a page with those that it overflows into.
func (c *pageChecker) read(id uint64, depth int) ([]byte, error) {
	if depth >= maxDepth {
		return nil, damaged("page %d is nested too deeply", id)
	}
	page := c.buffers[depth][:0]
	for done, pages := uint64(0), uint64(1); done < pages; {
		for i := done; i < pages; i++ {
			if err := c.claim(id + i); err != nil {
				return nil, err
			}
		}
		page = append(page, make([]byte, (pages-done)*c.pageSize)...)
		if _, err := c.file.ReadAt(page[done*c.pageSize:], int64((id+done)*c.pageSize)); err != nil {
			return nil, fmt.Errorf("reading page %d: %w", id, err)
		}
		if native.Uint64(page) != id {
			return nil, damaged("page %d has another page's header", id)
		}
		done, pages = pages, 1+uint64(native.Uint32(page[12:]))
	}
	c.buffers[depth] = page
	return page, nil
}

// span is what a parent says of a page: its first key, and a key that is past
// its last. Nil means that it does not say.
type span struct{ first, limit []byte }

func (c *pageChecker) tree(id uint64, keys span, depth int) error {
	page, err := c.read(id, depth)
	if err != nil {
		return err
	}
	elements, ok := parseNode(page, keys)
	if !ok {
		return damaged("page %d is malformed", id)
	}
	for i, e := range elements {
		switch {
		case native.Uint16(page[8:]) == branchPage:
			child := span{e.key, keys.limit}
			if i+1 < len(elements) {
				child.limit = elements[i+1].key
			}
			err = c.tree(e.child, child, depth+1)
		case e.bucket && e.child != 0:
			err = c.tree(e.child, span{}, depth+1)
		case e.bucket && !validInline(e.value[headerSize:]):
			err = damaged("page %d has a malformed bucket", id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// element is an entry of a branch or a leaf. A bucket with no child page has
// its only leaf inline, in its value.
type element struct {
	key, value []byte
	bucket     bool
	child      uint64
}

// parseNode fails unless page is a branch or a leaf whose entries lie inside it
// and are in order.
func parseNode(page []byte, keys span) (_ []element, ok bool) {
	if len(page) < headerSize {
		return nil, false
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != branchPage && kind != leafPage || headerSize+count*elementSize > len(page) {
		return nil, false
	}
	if count == 0 {
		return nil, kind == leafPage && keys.first == nil
	}
	elements := make([]element, count)
	var previous []byte
	for i := range elements {
		e, ok := parseElement(page[headerSize+i*elementSize:], kind)
		if !ok || bytes.Compare(previous, e.key) >= 0 {
			return nil, false
		}
		elements[i], previous = e, e.key
	}
	return elements, (keys.first == nil || bytes.Equal(keys.first, elements[0].key)) &&
		(keys.limit == nil || bytes.Compare(previous, keys.limit) < 0)
}

// parseElement reads the entry at the start of data, the rest of its page.
func parseElement(data []byte, kind uint16) (e element, ok bool) {
	word := func(i int) uint64 { return uint64(native.Uint32(data[4*i:])) }
	var flags, start, keySize, valueSize uint64
	if kind == branchPage {
		start, keySize, e.child = word(0), word(1), native.Uint64(data[8:])
	} else {
		flags, start, keySize, valueSize = word(0), word(1), word(2), word(3)
	}
	e.bucket = flags == bucketFlag
	if flags > bucketFlag || start+keySize+valueSize > uint64(len(data)) || e.bucket && valueSize < headerSize {
		return e, false
	}
	e.key, e.value = data[start:][:keySize], data[start+keySize:][:valueSize]
	if e.bucket {
		e.child = native.Uint64(e.value)
	}
	return e, true
}

func validInline(page []byte) bool {
	elements, ok := parseNode(page, span{})
	for _, e := range elements {
		ok = ok && !e.bucket
	}
	// bbolt would free the page that a number other than zero names.
	return ok && native.Uint64(page) == 0 && native.Uint16(page[8:]) == leafPage
}

// freelist checks that no page in use is listed as free. Only other programs
// write the list; without one bbolt works it out.
func (c *pageChecker) freelist(id uint64) error {
	page, err := c.read(id, 0)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(page[10:])), page[headerSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return damaged("page %d is malformed", id)
	}
	for i := range count {
		if err := c.claim(native.Uint64(ids[8*i:])); err != nil {
			return err
		}
	}
	return nil
}
