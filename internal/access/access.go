//go:build linux || darwin

// Package access lets a user other than the host's reach and own its files, and
// keeps it from the rest.
//
// A passage is a directory that the users who have a [Grant] may pass through but not
// list. What is in one must protect itself from those users.
package access

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// User has one group, and no supplementary ones.
type User struct{ UID, GID uint32 }

// Host returns this process's user.
func Host() User { return User{uint32(os.Geteuid()), uint32(os.Getegid())} }

// String returns the user as in "101:103".
func (u User) String() string { return fmt.Sprintf("%d:%d", u.UID, u.GID) }

func ownerOf(info fs.FileInfo) User {
	stat := info.Sys().(*syscall.Stat_t)
	return User{stat.Uid, stat.Gid}
}

// ClosedError names a directory that a user cannot enter, or a program that it cannot run.
type ClosedError struct {
	User User
	Path string
	Mode fs.FileMode
}

func (e *ClosedError) Error() string {
	verb := "run"
	if e.Mode.IsDir() {
		verb = "enter"
	}
	return fmt.Sprintf("user %s cannot %s %s (mode %04o); use a place that it can reach, or allow that with: chmod o+x %[3]s", e.User, verb, e.Path, e.Mode.Perm())
}

// Reach returns a [ClosedError] for the first thing that keeps the user from entering
// the directory, or running the program, at an absolute path. It leaves what it cannot
// judge, such as a missing file or an access control list, to the kernel.
func (u User) Reach(path string) error {
	if err := u.reachAsWritten(filepath.Clean(path)); err != nil {
		return err
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil && resolved != path {
		return u.reachAsWritten(resolved)
	}
	return nil
}

func (u User) reachAsWritten(path string) error {
	if parent := filepath.Dir(path); parent != path {
		if err := u.reachAsWritten(parent); err != nil {
			return err
		}
	}
	if info, err := os.Stat(path); err == nil && !u.mayExecute(info) && !hasACL(path) {
		return &ClosedError{User: u, Path: path, Mode: info.Mode()}
	}
	return nil
}

func (u User) mayExecute(info fs.FileInfo) bool {
	switch owner := ownerOf(info); {
	case u.UID == 0:
		return true
	case u.UID == owner.UID:
		return info.Mode()&0o100 != 0
	case u.GID == owner.GID:
		return info.Mode()&0o010 != 0
	}
	return info.Mode()&0o001 != 0
}

const aclAttribute = "system.posix_acl_access"

func hasACL(path string) bool {
	_, err := unix.Getxattr(path, aclAttribute, nil)
	return err == nil
}
