package access

import (
	"context"
	"errors"
	"io/fs"
	"os"
)

// CanGive says that [Give] works on this system.
const CanGive = false

// Give needs Linux.
func Give(context.Context, string, User, func()) error { return errors.ErrUnsupported }

// TakeBack has nothing to do, since nothing is given.
func TakeBack(context.Context, string, func()) error { return nil }

// Allow needs Linux.
func (*Grant) Allow(_, _ string) error { return errors.ErrUnsupported }

// Revoke has nothing to do, since nothing is allowed.
func (*Grant) Revoke() error { return nil }

// RevokeStale has nothing to do, since nothing is allowed.
func RevokeStale(_, _ string) error { return nil }

func hasGrants(string, fs.FileInfo) bool { return false }

func withWritable(path string, change func(dir *os.File) error) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return change(dir)
}
