//go:build linux || darwin

package ext4

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// This file checks and repairs a filesystem that is not mounted.

var e2fsck = metadir.Program{Name: "e2fsck", Package: "e2fsprogs"}

// repairs is the flag that says what e2fsck may do.
type repairs string

const (
	safeRepairs repairs = "-p"
	allRepairs  repairs = "-y"
)

// recoverFilesystem replays the journal after a crash or an abort, and checks the filesystem
// if the kernel has found errors. It does nothing to a filesystem that is mounted.
func (m mounter) recoverFilesystem(ctx context.Context, disk *disk) error {
	l, err := readLayout(disk)
	if errors.Is(err, errNoFilesystem) {
		return nil // mount(2) reports it.
	}
	if needsCheck := l.hasErrors && l.errorCount > 0; err != nil || !l.needsRecovery && !needsCheck || disk.isReadOnly() {
		return err
	}
	if mounts, err := m.mountsOf(disk); err != nil || len(mounts) > 0 {
		return err
	}
	if err := disk.needUnused(ctx); errors.Is(err, storage.ErrInUse) {
		return nil
	} else if err != nil {
		return err
	}
	if err := disk.replayJournal(ctx); err != nil {
		return err
	}
	// The replay copies an abort's error from the journal to the superblock.
	if l, err = readLayout(disk); err != nil || !l.hasErrors {
		return err
	}
	return disk.repair(ctx, safeRepairs)
}

// needUnused asks the kernel, which knows of mounts in every namespace. The programs claim
// the device in the same way, so nothing can mount it under them.
func (d *disk) needUnused(ctx context.Context) error {
	err := whileBusy(ctx, func() error {
		claimed, err := openDisk(d.Name(), os.O_RDONLY|os.O_EXCL)
		if err == nil {
			claimed.close()
		}
		return err
	})
	if errors.Is(err, unix.EBUSY) && ctx.Err() == nil {
		return fmt.Errorf("%w: device %s is mounted elsewhere, or a program has claimed it", storage.ErrInUse, d.Name())
	}
	return err
}

func (d *disk) replayJournal(ctx context.Context) error {
	if err := d.checkBackingSpace(); err != nil {
		return err
	}
	return d.fsck(ctx, string(safeRepairs), "-E", "journal_only")
}

// checkBackingSpace fails for a loop device whose file has holes and whose disk is full.
// The writes of a replay or a repair could then be lost.
func (d *disk) checkBackingSpace() error {
	backing := d.backingFile()
	if backing == nil {
		return nil
	}
	defer func() { _ = backing.Close() }()
	info, err := backing.Stat()
	if err != nil {
		return err
	}
	capacity, free, err := metadir.Dir(filepath.Dir(backing.Name())).Space()
	if required := min(metadir.CountUnallocated(info, d.size), capacity/20, 64*state.MiB); err == nil && free < required {
		return errors.WithType(fmt.Errorf("the filesystem must be checked, and the disk that holds %s is full: free %s",
			backing.Name(), (required+state.MiB-1)/state.MiB*state.MiB), errors.QuotaLimitExceeded)
	}
	return err
}

// check writes nothing to a sound filesystem.
func (d *disk) check(ctx context.Context, allowed repairs) error {
	l, err := readLayout(d)
	if err != nil {
		return err
	}
	if !l.hasErrors && d.fsck(ctx, "-f", "-n") == nil {
		return nil
	}
	return d.repair(ctx, allowed)
}

func (d *disk) repair(ctx context.Context, allowed repairs) error {
	if err := d.checkBackingSpace(); err != nil {
		return err
	}
	if err := d.fsck(ctx, "-f", string(allowed)); err != nil {
		return err
	}
	// A repair adds lost+found, which stops a database from initialising. If it has
	// entries, debugfs leaves it and still exits with 0.
	return d.run(ctx, metadir.Program{Name: debugfs.Name, Package: debugfs.Package}, "-w", "-R", "rmdir lost+found")
}

func (d *disk) fsck(ctx context.Context, args ...string) error {
	const repaired, uncorrected = 1 | 2, 4
	err := d.run(ctx, e2fsck, args...)
	var exit *exec.ExitError
	switch {
	case !errors.As(err, &exit) || !exit.Exited():
		return err
	case exit.ExitCode()&^repaired == 0:
		return nil
	case exit.ExitCode()&uncorrected != 0:
		return invalid.Errorf("the filesystem on %s is damaged beyond a safe repair, and is left as it is: copy it, run e2fsck by hand, and restart the host: %v", d.Name(), err)
	}
	return err
}

// run runs a program on a disk from [lockDisk].
func (d *disk) run(ctx context.Context, program metadir.Program, args ...string) error {
	output, err := memoryFile()
	if err != nil {
		return fmt.Errorf("making a file in memory: %w", err)
	}
	defer func() { _ = output.Close() }()
	return program.RunDetached(ctx, d.File, output, append(args, "--", d.Name())...)
}
