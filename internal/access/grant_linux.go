package access

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A grant is an ACL entry that gives one user search permission alone. While a process needs
// the entry, it holds a read lock on the byte of the directory whose offset is the UID. So
// brokers can share a directory, and an entry that a killed process left is known to be stale.
//
// A passage also has an entry for its own owner. That entry has no effect on access. It
// records that the directory's contents have been restricted.

var (
	// grantsMutex guards lockedDirectories, and makes each update of an ACL one step.
	grantsMutex       sync.Mutex
	lockedDirectories = map[inode]*lockedDirectory{}
)

// lockedDirectory holds this process's locks on one passage.
type lockedDirectory struct {
	file *os.File
	// grantCounts has the number of Grants of each UID.
	grantCounts map[uint32]int
}

// Allow lets the user pass through each directory from top down to dir, both included. It
// changes nothing unless dir is top or is under it. It changes no directory of another
// user's, and none that other users can already list.
//
// A filesystem without ACLs cannot admit a single user. There, top must already admit the
// user, and the directories under top get mode 0711.
func (g *Grant) Allow(top, dir string) error {
	grantsMutex.Lock()
	defer grantsMutex.Unlock()
	for index, path := range listDirectories(top, dir) {
		info, err := os.Stat(path)
		if err == nil && isManaged(info) {
			err = g.allowDirectory(path, info)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			err = g.allowWithoutACL(path, info, index == 0)
		}
		if err != nil {
			return fmt.Errorf("allowing user %s through %s: %w", g.User, path, err)
		}
	}
	return nil
}

// isManaged reports whether a directory is the host's, and gives other users either no
// permission or the search permission of mode 0711.
func isManaged(info fs.FileInfo) bool {
	return ownerOf(info).UID == Host().UID && (info.Mode()&0o001 == 0 || isPublicPassage(info.Mode()))
}

func (g *Grant) allowDirectory(path string, info fs.FileInfo) error {
	return updateACL(path, info, func(list acl) error {
		owner := ownerOf(info)
		if g.User.UID == owner.UID || g.User.GID == owner.GID && list[owningGroupKey]&searchPermission != 0 && info.Mode()&0o010 != 0 {
			return nil
		}
		if _, isPassage := list[userKey(owner.UID)]; !isPassage {
			if err := restrictEntries(path, info.Mode()); err != nil {
				return err
			}
		}
		list.allowSearch(owner.UID)
		list.allowSearch(g.User.UID)
		return g.lockDirectory(path, info)
	})
}

func (g *Grant) allowWithoutACL(path string, info fs.FileInfo, isTop bool) error {
	switch {
	case info.Mode()&0o001 != 0:
		return nil
	case isTop && g.User.mayExecute(info):
		return nil
	case isTop:
		return fmt.Errorf("its filesystem has no POSIX ACLs; enable them, or let every user pass through with: chmod o+x %s", path)
	}
	if err := restrictEntries(path, info.Mode()); err != nil {
		return err
	}
	return os.Chmod(path, info.Mode()|0o011)
}

func (g *Grant) lockDirectory(path string, info fs.FileInfo) error {
	stat := info.Sys().(*syscall.Stat_t)
	key := inode{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev has 32 bits on some architectures.
	if g.directories[key] {
		return nil
	}
	directory := lockedDirectories[key]
	if directory == nil {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		directory = &lockedDirectory{file: file, grantCounts: map[uint32]int{}}
		lockedDirectories[key] = directory
	}
	if g.directories == nil {
		g.directories = map[inode]bool{}
	}
	g.directories[key] = true
	directory.grantCounts[g.User.UID]++
	return unix.FcntlFlock(directory.file.Fd(), unix.F_OFD_SETLK, newByteLock(unix.F_RDLCK, g.User.UID))
}

func newByteLock(lockType int16, uid uint32) *unix.Flock_t {
	return &unix.Flock_t{Type: lockType, Start: int64(uid), Len: 1}
}

// Revoke undoes Allow in each directory where no other Grant has the same UID.
func (g *Grant) Revoke() (err error) {
	grantsMutex.Lock()
	defer grantsMutex.Unlock()
	uid := g.User.UID
	for key := range g.directories {
		directory := lockedDirectories[key]
		directory.grantCounts[uid]--
		if directory.grantCounts[uid] > 0 {
			continue
		}
		delete(directory.grantCounts, uid)
		unlockErr := unix.FcntlFlock(directory.file.Fd(), unix.F_OFD_SETLK, newByteLock(unix.F_UNLCK, uid))
		err = errors.Join(err, unlockErr, revokeStaleIn(directory.file.Name()))
		if len(directory.grantCounts) == 0 {
			_ = directory.file.Close() // It was never written.
			delete(lockedDirectories, key)
		}
	}
	g.directories = nil
	return err
}

// RevokeStale removes, from each directory from top down to dir, the search permission that
// no Grant of a running process needs: that of a killed process, and that of mode 0711.
func RevokeStale(top, dir string) (err error) {
	grantsMutex.Lock()
	defer grantsMutex.Unlock()
	for _, path := range listDirectories(top, dir) {
		err = errors.Join(err, revokeStaleIn(path))
	}
	return err
}

func revokeStaleIn(path string) error {
	info, err := os.Stat(path)
	if err == nil && isManaged(info) {
		err = updateACL(path, info, func(acl) error { return nil })
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return fmt.Errorf("revoking access to %s: %w", path, err)
}

// updateACL removes stale permissions from the ACL of a managed directory, calls edit, and
// writes the result if it differs.
func updateACL(path string, info fs.FileInfo, edit func(acl) error) error {
	previous, err := readACL(path, info.Mode())
	if err != nil {
		return err
	}
	next, ownerUID := maps.Clone(previous), ownerOf(info).UID
	if isPublicPassage(info.Mode()) {
		next[otherKey] = 0
		if next[owningGroupKey] == searchPermission {
			next[owningGroupKey] = 0
		}
		next.allowSearch(ownerUID)
	}
	if err := removeUnlockedUsers(next, path, ownerUID); err != nil {
		return err
	}
	if err := edit(next); err != nil || maps.Equal(next, previous) {
		return err
	}
	return next.write(path)
}

func removeUnlockedUsers(list acl, path string, ownerUID uint32) error {
	if _, isPassage := list[userKey(ownerUID)]; !isPassage {
		return nil
	}
	// A lock conflicts only with those of other open file descriptions.
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for key := range list {
		if !list.isSearchOnlyUser(key) || key.ID == ownerUID {
			continue
		}
		conflict := newByteLock(unix.F_WRLCK, key.ID)
		if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, conflict); err != nil {
			return err
		}
		if conflict.Type == unix.F_UNLCK {
			delete(list, key)
		}
	}
	return nil
}

// hasGrants reports whether Allow has made a passage of the directory with an ACL.
func hasGrants(path string, info fs.FileInfo) bool {
	list, _ := readACL(path, info.Mode())
	_, found := list[userKey(ownerOf(info).UID)]
	return found
}
