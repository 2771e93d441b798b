package mounttest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Disk is a small filesystem that a test has mounted, and so may fill.
type Disk struct {
	Dir string
	t   testing.TB
}

// EachDisk runs a test on a tmpfs and on an ext4 filesystem of so many MiB.
func EachDisk(t *testing.T, mebibytes int, test func(*testing.T, Disk)) {
	Require(t)
	size := fmt.Sprint(mebibytes, "M")
	t.Run("tmpfs", func(t *testing.T) {
		test(t, mount(t, "-t", "tmpfs", "-o", "nr_inodes=512,size="+size, "tmpfs"))
	})
	t.Run("ext4", func(t *testing.T) {
		if _, err := os.Stat("/dev/loop-control"); err != nil {
			Skip(t, "needs loop devices: "+err.Error())
		}
		image := filepath.Join(t.TempDir(), "image")
		run(t, "mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-N", "512", image, size)
		test(t, mount(t, "-o", "loop", image))
	})
}

func mount(t *testing.T, args ...string) Disk {
	dir := t.TempDir()
	run(t, "mount", append(args, dir)...)
	t.Cleanup(func() { run(t, "umount", "--lazy", dir) })
	return Disk{Dir: dir, t: t}
}

func run(t *testing.T, program string, args ...string) {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, out)
	}
}

// Fill takes every byte and every inode that is free, and goes on taking those that
// are freed. When it is stopped, or the test ends, it gives them all back.
func (d Disk) Fill() (stop func()) {
	dir, err := os.MkdirTemp(d.Dir, "filler")
	if err != nil {
		d.t.Fatal(err)
	}
	file, err := os.Create(filepath.Join(dir, "bytes"))
	if err != nil {
		d.t.Fatal(err)
	}
	block, files := make([]byte, 4096), 0
	take := func() (err error) {
		for os.WriteFile(filepath.Join(dir, fmt.Sprint(files)), nil, 0o600) == nil {
			files++
		}
		for err == nil {
			_, err = file.Write(block)
		}
		return err
	}
	// ext4 finds a little more room once it has placed what was written.
	_, _ = take(), file.Sync()
	if err := take(); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal(err)
	}

	done := make(chan struct{})
	var taking sync.WaitGroup
	taking.Go(func() {
		for ticks := time.Tick(2 * time.Millisecond); ; _ = take() {
			select {
			case <-done:
				return
			case <-ticks:
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		taking.Wait()
		if err := errors.Join(file.Close(), os.RemoveAll(dir)); err != nil {
			d.t.Error(err)
		}
	})
	d.t.Cleanup(stop)
	return stop
}
