// Package atomicfile writes a file so that a crash leaves either all of the new
// content or none of it. It is for the small files that a host or a provider keeps
// beside its State:
//
//	err = atomicfile.Write(filepath.Join(dir, "token"), token)
//
// The content goes to a temporary file in the same directory, which must exist.
// A call that fails, as on a full disk, removes its temporary file. One that
// succeeds has synced both the file and the directory.
package atomicfile

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
)

// Write replaces the file at path, or makes it, with mode 0600. Of several writers
// at once, the last one wins. A crash may leave a temporary file behind, which
// [RemoveTemporary] clears away.
func Write(path string, data []byte) error {
	file, err := createTemporary(path)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return SyncDir(directoryOf(path))
}

// WriteAlone is [Write] for a path that has one writer at a time. It first calls
// [RemoveTemporary], so crashes leave at most one temporary file.
func WriteAlone(path string, data []byte) error {
	RemoveTemporary(path)
	return Write(path, data)
}

// Create makes the file at path, with mode 0600, unless there is one. fill is given
// the name of an empty temporary file, which it must write and sync. Of several
// creators at once, the first one wins and the others succeed too.
func Create(path string, fill func(temporary string) error) error {
	file, err := createTemporary(path)
	if err != nil {
		return err
	}
	// The umask may have taken away the permissions that fill needs to open it.
	if err = cmp.Or(file.Chmod(0o600), file.Close()); err == nil {
		err = fill(file.Name())
	}
	if err == nil {
		// Unlike a rename, a link cannot replace the file of a quicker creator.
		err = os.Link(file.Name(), path)
	}
	_ = os.Remove(file.Name())
	// Another creator's file will do. That one may also have removed ours.
	if _, missing := os.Stat(path); missing != nil {
		return cmp.Or(err, missing)
	}
	return SyncDir(directoryOf(path))
}

// SyncDir makes a change to a directory's entries durable. It does nothing on
// Windows, which cannot sync a directory.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return cmp.Or(file.Sync(), file.Close())
}

// directoryOf keeps each "..", since the part before it may be a symlink.
func directoryOf(path string) string {
	dir, _ := filepath.Split(path)
	return cmp.Or(dir, "."+string(filepath.Separator))
}
