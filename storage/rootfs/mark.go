//go:build linux || darwin

package rootfs

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/monitor"
)

// This file tells a filesystem's directory from a new one at the same path.
//
// The directory has an extended attribute, its mark, and so has an empty file in
// witnesses. A directory is a replacement if only the witness has the mark. A copy
// of the storage directory keeps both marks or neither, where an inode number would
// change; and a file inside the directory would stop a database from starting.
//
// rsync -X removes the mark from a directory into which it copies. So the witness also
// contains the identities of the directory and of itself, and a directory that has lost
// its mark gets it back unless those show that it is another.
const witnesses = ".rootfs"

func (s source) witness(id state.ProviderID) string { return s.metadir.Join(witnesses, string(id)) }

// markName differs for each ID, so that copying one filesystem's content into
// another does not overwrite its mark.
func markName(id state.ProviderID) string {
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("user.chandler.%x", sum[:8])
}

func readMark(path string, id state.ProviderID) error {
	_, err := unix.Lgetxattr(path, markName(id), nil)
	return err
}

func writeMark(path string, id state.ProviderID) error {
	return unix.Lsetxattr(path, markName(id), []byte("1"), 0)
}

// mark takes the directory that is there now for the right one. It gives no error,
// since storage must work on a disk that is full or has no extended attributes.
func (s source) mark(id state.ProviderID) {
	dir := s.metadir.Join(string(id))
	// A crash must not leave the witness's mark without the directory's.
	if writeMark(dir, id) != nil || atomicfile.SyncDir(dir) != nil {
		return
	}
	if _, err := s.metadir.Make(witnesses); err != nil {
		return
	}
	if file, err := os.OpenFile(s.witness(id), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600); err == nil {
		_, _ = file.WriteAt([]byte(s.formatIdentities(id)), 0)
		_ = file.Close()
		_ = writeMark(s.witness(id), id)
	}
}

// formatIdentities returns the content that a witness has if it is current. Its length is constant.
func (s source) formatIdentities(id state.ProviderID) string {
	return readIdentity(s.witness(id)).String() + "\n" + readIdentity(s.metadir.Join(string(id))).String() + "\n"
}

// isWitnessCurrent reports whether the witness has its mark and describes the present files.
func (s source) isWitnessCurrent(id state.ProviderID) bool {
	content, _ := os.ReadFile(s.witness(id))
	return s.isMarked(id) && string(content) == s.formatIdentities(id)
}

// isReplaced requires that only the witness has its mark.
func (s source) isReplaced(id state.ProviderID) bool {
	content, _ := os.ReadFile(s.witness(id))
	witness, directory := readIdentity(s.witness(id)), readIdentity(s.metadir.Join(string(id)))
	recorded := strings.Fields(string(content))
	if len(recorded) != 2 || directory == (identity{}) {
		return true
	}
	// In a copy of the storage directory the recorded identities are the original's.
	return recorded[0] == witness.String() && recorded[1] != directory.String()
}

// identity distinguishes a file from a later one with the same inode number. It is zero
// on a filesystem that records no birth time.
type identity struct {
	inode     uint64
	birthTime int64 // in nanoseconds
}

func (i identity) String() string { return fmt.Sprintf("%016x:%016x", i.inode, uint64(i.birthTime)) }

func (s source) unmark(id state.ProviderID) error {
	if err := os.Remove(s.witness(id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s source) isMarked(id state.ProviderID) bool { return readMark(s.witness(id), id) == nil }

// probe fails if a filesystem's directory is missing or has been replaced.
func (s source) probe(id state.ProviderID) error {
	dir := s.metadir.Join(string(id))
	markErr := readMark(dir, id)
	if markErr == nil {
		return nil
	}
	// A unit may take away its own user's right to read the mark.
	if err := metadir.NeedDir(dir); err != nil || errors.Is(markErr, fs.ErrPermission) || !s.isMarked(id) {
		return err
	}
	if !s.isReplaced(id) {
		s.mark(id)
		return nil
	}
	return monitor.Lostf("directory %s has been replaced: put the old one back, or delete %s to use this one", dir, s.witness(id))
}
