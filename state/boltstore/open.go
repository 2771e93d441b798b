package boltstore

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/juju/errors"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/state/store"
)

// ErrLocked is the kind of error for a file that is already open.
const ErrLocked = errors.ConstError("is locked by another process, or by another store in this one")

var errNoPath = invalid.Errorf("state file: path must not be empty")

// lockWait lets a lock go that is only held by a process in the act of exiting.
const lockWait = 250 * time.Millisecond

// Open returns the store in the file at path, which it creates if there is none. The
// directory must exist, on a local filesystem with hard links and file locks. A crash
// while it creates the file leaves a whole one or none. Close the store to unlock the
// file.
//
// The error names the file. Its kind is [ErrLocked] if the file is still in use after
// a quarter of a second, NotSupported if it has a newer format, NotValid if it is
// truncated, damaged, another model's or not a state file, and NotFound if it is
// missing and Config.MustExist is set. It is [store.ErrKeyRequired] if Config.Keys lacks the
// file's key.
func Open(path string, config store.Config) (*store.Store, error) {
	if path == "" {
		return nil, errNoPath
	}
	if err := config.Validate(); err != nil {
		return nil, fileError(path, err)
	}
	b, err := openBackend(path, config.MustExist)
	if err != nil {
		return nil, fileError(path, err)
	}
	s, err := storehooks.Get[store.Store, store.Config]().OpenBackend(b, config)
	if err != nil {
		_ = b.Close()
		return nil, fileError(path, err)
	}
	return s, nil
}

func fileError(path string, err error) error { return fmt.Errorf("state file %q: %w", path, err) }

func openBackend(given string, mustExist bool) (*fileBackend, error) {
	path, err := absolute(given)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && mustExist:
		err = errors.WithType(fs.ErrNotExist, errors.NotFound)
	case errors.Is(err, fs.ErrNotExist):
		err = errors.Annotate(atomicfile.Create(path, fill), "creating it")
	case err != nil:
	case info.IsDir():
		err = invalid.Errorf("is a directory: name a file in it")
	case !info.Mode().IsRegular():
		err = invalid.Errorf("is not a regular file")
	}
	if err != nil {
		return nil, err
	}
	// The file is unlocked between these two, when only another store can get
	// at it. That leaves sound pages, and Load reads the records afresh.
	foreign, err := verify(path)
	if err != nil {
		return nil, err
	}
	db, file, err := openBolt(path, false)
	if err != nil {
		return nil, err
	}
	atomicfile.RemoveTemporary(path)
	// Whoever created the file may not have got as far as this.
	if err := atomicfile.SyncDir(directoryOf(path)); err != nil {
		_ = db.Close()
		return nil, errors.Annotate(err, "syncing its directory")
	}
	return &fileBackend{
		path: given, absolutePath: path, db: db, file: file, foreign: foreign,
		buffer: make(segment, 0, maxSegment+checksumSize),
	}, nil
}

// openBolt locks an existing file. If readOnly it reads only the meta pages;
// otherwise it walks them all, and sets up a file that is empty.
func openBolt(path string, readOnly bool) (db *bolt.DB, file *os.File, err error) {
	options := &bolt.Options{
		ReadOnly: readOnly,
		Timeout:  lockWait,
		PageSize: pageSize,
		// The list has no checksum, and would be written whole on each commit.
		NoFreelistSync: true,
		NoStatistics:   true,
		Logger:         newRollbackChecker(),
		OpenFile: func(name string, flag int, _ fs.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag&^os.O_CREATE, 0)
			return file, err
		},
	}
	err = guard(func() (err error) {
		db, err = bolt.Open(path, 0, options)
		return err
	})
	switch {
	case err == nil:
		// By default the file doubles, and then grows 16 MiB at a time.
		db.AllocSize = 1 << 20
		return db, file, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		err = ErrLocked
	case errors.Is(err, errDamaged) && file != nil:
		_ = file.Close()
	}
	return nil, nil, err
}

// verify checks the pages and the format, under a lock that keeps writers out.
func verify(path string) (foreign bool, _ error) {
	db, file, err := openBolt(path, true)
	if err != nil {
		return false, explain(path, err)
	}
	defer func() { _ = db.Close() }()
	m, err := metaOf(file)
	if err != nil {
		return false, err
	}
	if _, err := checkPages(file, m); err != nil {
		return false, err
	}
	return m.Freelist != noFreelist, guard(func() error { return db.View(checkFormat) })
}

// explain finds out why bbolt refused a file, which its own errors do not say.
func explain(path string, refusal error) error {
	if errors.Is(refusal, ErrLocked) {
		return refusal
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := metaOf(file); err != nil {
		return err
	}
	return refusal
}

func metaOf(file *os.File) (meta, error) {
	info, err := file.Stat()
	if err != nil {
		return meta{}, err
	}
	return newestMeta(file, info.Size())
}

// fill makes an empty file into a state file with no records.
func fill(path string) error {
	db, _, err := openBolt(path, false)
	if err != nil {
		return err
	}
	return cmp.Or(db.Update(initialise), db.Close())
}
