//go:build linux || darwin

package metadir

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"
)

// Lock keeps out other goroutines and other processes. A program that is given
// its File goes on holding it if this process is killed.
type Lock struct{ File *os.File }

// LockDir waits for the lock on a directory.
func LockDir(ctx context.Context, dir string) (Lock, error) { return lockFile(ctx, dir, unix.LOCK_EX) }

// TryLockDir is [LockDir] without the wait.
func TryLockDir(dir string) (_ Lock, locked bool) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	lock, err := LockDir(ctx, dir)
	return lock, err == nil
}

// lockFile makes one attempt even if ctx has ended. mode is LOCK_EX or LOCK_SH.
func lockFile(ctx context.Context, dir string, mode int) (Lock, error) {
	file, err := os.Open(dir)
	if err != nil {
		return Lock{}, err
	}
	for {
		err := unix.Flock(int(file.Fd()), mode|unix.LOCK_NB)
		if err == nil {
			return Lock{file}, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(5 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		_ = file.Close()
		return Lock{}, fmt.Errorf("locking %s: %w", dir, err)
	}
}

// Release lets go of the lock, whoever else has the file open.
func (l Lock) Release() {
	_ = unix.Flock(int(l.File.Fd()), unix.LOCK_UN)
	_ = l.File.Close()
}
