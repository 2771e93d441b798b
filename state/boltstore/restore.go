package boltstore

import (
	"cmp"
	"io"
	"io/fs"
	"os"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/state/store"
)

var errExists = errors.WithType(errors.New("is already there, and a restore replaces nothing: name another path, or move it away"), errors.AlreadyExists)

// Restore makes a state file at path from what [store.Store.Backup] wrote, on any
// backend. It makes the whole file or none. The directory must exist. The restored
// store has a new [store.Store.StateIdentity].
//
// keys are as [store.Config.Keys]: any of them decrypts the backup, and the first encrypts
// the restored model.
//
// The error is AlreadyExists if anything is at path, and for a bad backup that
// of [store.Restore].
func Restore(path string, r io.Reader, keys ...store.Key) error {
	if path == "" {
		return errNoPath
	}
	if _, err := os.Lstat(path); err == nil {
		return fileError(path, errExists)
	}
	_, records, err := storehooks.Get[store.Store, store.Config]().ReadBackup(r, store.Config{Keys: keys})
	if err != nil {
		return err
	}
	if err := createWith(path, records); err != nil {
		return fileError(path, err)
	}
	return nil
}

func createWith(path string, records []backend.Record) error {
	var ours fs.FileInfo
	err := atomicfile.Create(path, func(temporary string) (err error) {
		if err = fillWith(temporary, records); err == nil {
			ours, err = os.Stat(temporary)
		}
		return err
	})
	// Create is content with a file that someone else has made meanwhile.
	if found, missing := os.Lstat(path); missing == nil && !os.SameFile(found, ours) {
		return errExists
	}
	return errors.Annotate(err, "creating it")
}

func fillWith(path string, records []backend.Record) error {
	if err := fill(path); err != nil {
		return err
	}
	b, err := openBackend(path, true)
	if err != nil {
		return err
	}
	if _, err = b.Load(func(backend.Record) error { return nil }); err == nil {
		err = b.append(records)
	}
	// There are no old values to erase.
	return cmp.Or(err, b.db.Close())
}
