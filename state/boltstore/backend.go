package boltstore

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/juju/errors"
	bolt "go.etcd.io/bbolt"

	"github.com/chandler-go/chandler/internal/backend"
)

// The log is cleaned once it is larger than twice its live records plus
// logSlack. A commit then drops about cleanRate times as much as it adds, so
// the log stays bounded and no single commit pays for all of it.
const (
	logSlack  = 128 << 10
	cleanRate = 4
)

// fileBackend keeps records in a log inside a bbolt file. Storing each under
// its own key would rewrite a path of pages for every record in a commit.
type fileBackend struct {
	// path is as the caller gave it, for messages.
	path, absolutePath string

	db   *bolt.DB
	file *os.File // db's own
	// foreign says that the last commit was another program's, such as a
	// compaction, so that the head cannot know its transaction.
	foreign bool

	// These describe the file as of Load or the last commit that succeeded.
	transaction uint64
	head        head
	places      map[recordKey]place // of each live record
	live        int64               // the sum of the sizes in places
	stored      int64               // the sum of the segments' footprints

	// reserved is how many bytes the disk is known to have given the file.
	reserved int64
	// compactedAt is the last revision at which the log had no old versions.
	compactedAt backend.Revision
	// written says that there has been a commit since the file was opened.
	written bool

	// buffer is used again by each commit.
	buffer segment
	// broken is set once it is not known what the file holds.
	broken error
}

type recordKey struct {
	kind backend.Kind
	id   string
}

func keyOf(r backend.Record) recordKey { return recordKey{r.Kind, r.ID} }

// place says where a record's newest version is. The zero place is nowhere.
type place struct {
	segment uint64
	size    int64
}

// Load implements backend.Backend. It gives no record until all are verified.
func (b *fileBackend) Load(each func(backend.Record) error) (backend.Revision, error) {
	err := guard(func() error {
		return b.db.View(func(tx *bolt.Tx) error {
			values, err := b.replay(tx)
			if err != nil {
				return err
			}
			for key, value := range values {
				if err := each(backend.Record{Kind: key.kind, ID: key.id, Value: value}); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return b.head.Revision, err
}

// replay reads the whole log. The values are good for as long as tx is.
func (b *fileBackend) replay(tx *bolt.Tx) (map[recordKey][]byte, error) {
	h, err := readHead(tx)
	if err != nil {
		return nil, err
	}
	if !b.foreign && h.Transaction != uint64(tx.ID()) {
		return nil, damaged("its head is from transaction %d, not %d", h.Transaction, tx.ID())
	}
	b.transaction = uint64(tx.ID())
	b.head, b.places, b.live, b.stored = h, map[recordKey]place{}, 0, 0
	values := map[recordKey][]byte{}
	var digest uint64
	for number := h.First; number < h.Next; number++ {
		s, err := readSegment(tx, number)
		if err != nil {
			return nil, err
		}
		digest += s.checksum()
		b.stored += s.footprint()
		err = s.each(func(r backend.Record) {
			b.move(keyOf(r), placeOf(r, number))
			if r.Value == nil {
				delete(values, keyOf(r))
			} else {
				values[keyOf(r)] = r.Value
			}
		})
		if err != nil {
			return nil, err
		}
	}
	if digest != h.Digest {
		return nil, damaged("its segments are not those that were committed")
	}
	return values, nil
}

func placeOf(r backend.Record, segment uint64) place {
	if r.Value == nil {
		return place{}
	}
	return place{segment, sizeOf(r)}
}

func (b *fileBackend) move(key recordKey, to place) {
	b.live += to.size - b.places[key].size
	if to == (place{}) {
		delete(b.places, key)
	} else {
		b.places[key] = to
	}
}

// Commit implements backend.Backend, and takes no care of the reserve. Load must
// have been called.
func (b *fileBackend) Commit(expected backend.Revision, changes []backend.Record) error {
	err := b.checkWritable(expected)
	if err == nil {
		err = b.append(changes)
	}
	if err != nil {
		return fileError(b.path, err)
	}
	return nil
}

// checkWritable comes before anything is written to the file.
func (b *fileBackend) checkWritable(expected backend.Revision) error {
	if b.broken != nil {
		return b.broken
	}
	if expected != b.head.Revision {
		return backend.ErrConflict
	}
	if err := b.checkPath(); err != nil {
		return err
	}
	// bbolt would panic on bad meta pages with its locks held.
	if err := b.checkUnchanged(); err != nil {
		return b.giveUp(err)
	}
	return nil
}

func (b *fileBackend) append(changes []backend.Record) error {
	if err := b.apply(len(changes), func(tx *bolt.Tx, e *edit) error { return b.write(tx, e, changes) }); err != nil {
		return err
	}
	// The file may have gone meanwhile. If it comes back it has this commit, which
	// the store takes to have failed.
	if err := b.checkPath(); err != nil {
		return b.giveUp(err)
	}
	return nil
}

// apply commits the edit that prepare makes, which has about so many records.
func (b *fileBackend) apply(records int, prepare func(*bolt.Tx, *edit) error) error {
	e := edit{head: b.head, stored: b.stored, spare: b.buffer, moved: make(map[recordKey]place, records)}
	if err := guard(func() error { return b.transact(&e, prepare) }); err != nil {
		// After a failure of the very last sync, going on could reuse pages that
		// the version on the disk still needs.
		if errors.Is(err, errDamaged) || b.checkUnchanged() != nil {
			return b.giveUp(err)
		}
		return err
	}
	b.head, b.stored, b.transaction, b.written = e.head, e.stored, e.head.Transaction, true
	for key, to := range e.moved {
		b.move(key, to)
	}
	return nil
}

func (b *fileBackend) giveUp(cause error) error {
	b.broken = fmt.Errorf("must be opened again, since what it holds is no longer known: %w", cause)
	return b.broken
}

func (b *fileBackend) checkUnchanged() error {
	m, err := metaOf(b.file)
	if err == nil && m.Transaction != b.transaction {
		return errors.New("it was overwritten while open")
	}
	return err
}

// transact is like bbolt's Update, which after a panic walks the damaged pages
// again and so never unlocks.
func (b *fileBackend) transact(e *edit, prepare func(*bolt.Tx, *edit) error) error {
	tx, err := b.db.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := prepare(tx, e); err != nil {
		return err
	}
	if err := e.finish(tx); err != nil {
		return err
	}
	return commitChecked(tx, b.file)
}

// write appends the changes, and drops the oldest segments if they are due.
func (b *fileBackend) write(tx *bolt.Tx, e *edit, changes []backend.Record) error {
	added, live := int64(pageSize), b.live
	for _, r := range changes {
		added += sizeOf(r)
		if _, known := b.places[keyOf(r)]; !known {
			live += sizeOf(r)
		}
		e.add(r)
	}
	for budget := cleanRate * added; budget > 0 && e.head.First < b.head.Next && e.stored > 2*live+logSlack; {
		dropped, err := b.dropOldest(tx, e)
		if err != nil {
			return err
		}
		budget -= dropped
	}
	e.head.Revision++
	return nil
}

// dropOldest moves the live records of the first segment to the end of the log.
// Its deletions can be forgotten: nothing older is left for them to hide.
func (b *fileBackend) dropOldest(tx *bolt.Tx, e *edit) (footprint int64, _ error) {
	number := e.head.First
	s, err := readSegment(tx, number)
	if err != nil {
		return 0, err
	}
	err = s.each(func(r backend.Record) {
		_, newer := e.moved[keyOf(r)]
		if !newer && b.places[keyOf(r)].segment == number {
			e.add(r)
		}
	})
	if err != nil {
		return 0, err
	}
	e.head.First++
	e.head.Digest -= s.checksum()
	e.stored -= s.footprint()
	return s.footprint(), tx.DeleteBucket(segmentName(number))
}

// Close implements backend.Backend.
func (b *fileBackend) Close() error {
	var err error
	if b.written && b.checkWritable(b.head.Revision) == nil {
		if err = errors.Annotate(b.erase(), "erasing old values"); isDiskFull(err) {
			err = nil // The records are whole, and a later store will do it.
		}
	}
	if err := cmp.Or(b.db.Close(), err); err != nil {
		return fmt.Errorf("closing state file %q: %w", b.path, err)
	}
	return nil
}

// edit is what a commit changes. The backend takes it over only on success.
type edit struct {
	head     head
	stored   int64
	moved    map[recordKey]place
	segments []segment // new, unsealed, and numbered from head.Next
	spare    segment   // room for the first of them
}

func (e *edit) add(r backend.Record) {
	// A segment has a key at most once, so a place needs no offset.
	_, again := e.moved[keyOf(r)]
	last := len(e.segments) - 1
	if last < 0 || again || int64(len(e.segments[last]))+sizeOf(r) > maxSegment {
		e.segments = append(e.segments, e.spare[:0])
		e.spare = nil
		last++
	}
	e.segments[last] = e.segments[last].add(r)
	e.moved[keyOf(r)] = placeOf(r, e.head.Next+uint64(last))
}

func (e *edit) finish(tx *bolt.Tx) error {
	for _, s := range e.segments {
		s = s.seal(e.head.Next)
		if err := writeSegment(tx, e.head.Next, s); err != nil {
			return err
		}
		e.head.Next++
		e.head.Digest += s.checksum()
		e.stored += s.footprint()
	}
	e.head.Transaction = uint64(tx.ID())
	return writeHead(tx, e.head)
}

// guard turns bbolt's panics, and faults on its memory map, into errors. The
// file is verified when it is opened, but a disk can fail at any time.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			if err, _ = cause.(error); !errors.Is(err, errDamaged) {
				err = damaged("%v", cause)
			}
		}
	}()
	return use()
}
