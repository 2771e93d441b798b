//go:build linux || darwin

package local

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/chandler-go/chandler/internal/access"
	"github.com/chandler-go/chandler/state"
)

func (b *Broker) filesRoot() string { return filepath.Join(b.config.Dir, "files") }

// filesDir is the unit's $FILES, which it shares with no predecessor.
func (u *unit) filesDir() string {
	return filepath.Join(u.broker.filesRoot(), u.name+"-"+string(u.uid))
}

// writeFiles makes the unit's files anew for each start, since its ports may have changed.
func (u *unit) writeFiles(spec state.Spec, user *access.User) error {
	if !spec.HasFiles() {
		return nil
	}
	dir := u.filesDir()
	err := removeReadOnly(dir)
	if err == nil {
		err = writeTree(dir, spec)
	}
	if err == nil {
		err = makeReadOnly(dir, user)
	}
	if err != nil {
		return fmt.Errorf("writing its files in %s: %w", u.broker.filesRoot(), rootCause(err))
	}
	return nil
}

func writeTree(dir string, spec state.Spec) error {
	write := func(name, text string) error {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return os.WriteFile(path, []byte(text), 0o400)
	}
	for name, text := range spec.Files {
		if err := write(name, text); err != nil {
			return err
		}
	}
	for name, text := range spec.SecretFiles {
		if err := write(name, text.Reveal()); err != nil {
			return err
		}
	}
	return nil
}

// makeReadOnly also gives the tree to a user, if there is one. The top goes last, so
// the user cannot get in before the work is done.
func makeReadOnly(dir string, user *access.User) error {
	var paths []string
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if paths = append(paths, path); err == nil && entry.IsDir() {
			err = os.Chmod(path, 0o500)
		}
		return err
	})
	if err != nil || user == nil {
		return err
	}
	for _, path := range slices.Backward(paths) {
		if err := os.Lchown(path, int(user.UID), int(user.GID)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) removeFiles(dir string) {
	if err := removeReadOnly(dir); err != nil {
		b.config.Logger.Warn("cannot remove a unit's files", "error", err)
	}
}

func removeReadOnly(dir string) error {
	// Root needs no permission, and must not change modes in a tree of another user's.
	if os.Geteuid() != 0 {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700) // RemoveAll says what is left.
			}
			return nil
		})
	}
	return os.RemoveAll(dir)
}
