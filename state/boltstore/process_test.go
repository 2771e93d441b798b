//go:build linux || darwin

package boltstore

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/store"
)

func init() {
	children["hold"] = holdOpen
	children["write"] = writeForEver
	children["fill"] = fillDisk
	children["create"] = createOnFullDisk
}

// start runs a child, whose input stays open until it is killed or the test ends.
func start(t *testing.T, name, path string) (*exec.Cmd, *bufio.Scanner) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), childVariable+"="+name, pathVariable+"="+path, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = t.Output()
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return cmd, bufio.NewScanner(out)
}

func rest(lines *bufio.Scanner) (all []string) {
	for lines.Scan() {
		all = append(all, lines.Text())
	}
	return all
}

func applicationNames(t *testing.T, path string) (names []string) {
	s := open(t, path)
	apps, err := s.Applications(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Close())
	for _, app := range apps {
		names = append(names, app.Ref.Name)
	}
	return names
}

// add prints the name of an application once the store has acknowledged it.
func add(s *store.Store, name string) error {
	_, err := s.AddApplication(context.Background(), application(name))
	if err == nil {
		fmt.Println(name)
	}
	return err
}

func holdOpen(path string) error {
	s, err := Open(path, store.Config{})
	if err != nil {
		return err
	}
	fmt.Println("open")
	_, _ = io.Copy(io.Discard, os.Stdin)
	return s.Close()
}

func TestFileIsLockedUntilItsProcessDies(t *testing.T) {
	path := newPath(t)
	cmd, lines := start(t, "hold", path)
	require.True(t, lines.Scan())
	before := readFile(t, path)

	_, err := Open(path, store.Config{})
	assert.ErrorIs(t, err, ErrLocked)
	assert.ErrorContains(t, err, strconv.Quote(path)+": is locked by another process")
	assert.True(t, bytes.Equal(before, readFile(t, path)))

	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	open(t, path)
}

func writeForEver(path string) error {
	s, err := Open(path, store.Config{})
	for i := 0; err == nil; i++ {
		err = add(s, fmt.Sprintf("p%dn%d", os.Getpid(), i))
	}
	return err
}

func TestKilledProcessLosesNothingAcknowledged(t *testing.T) {
	path := newPath(t)
	var acknowledged []string
	for round := range 6 {
		cmd, lines := start(t, "write", path)
		for range 7 * round {
			require.True(t, lines.Scan())
			acknowledged = append(acknowledged, lines.Text())
		}
		require.NoError(t, cmd.Process.Kill())
		acknowledged = append(acknowledged, rest(lines)...)
		require.Error(t, cmd.Wait())
		assert.Subset(t, applicationNames(t, path), acknowledged)
	}
}

// limitFiles stands in for a full disk, until undo is called.
func limitFiles(size uint64) (undo func() error, _ error) {
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before); err != nil {
		return nil, err
	}
	undo = func() error { return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before) }
	return undo, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: before.Max})
}

func fillDisk(path string) error {
	s, err := Open(path, store.Config{})
	if err != nil {
		return err
	}
	n := 0
	// The first limit stops the file from growing. The second is inside the file,
	// and so fails a commit that has already written some of its pages.
	for _, size := range []uint64{64 << 10, 100 << 10} {
		undo, err := limitFiles(size)
		if err != nil {
			return err
		}
		for failures := 0; failures < 5; n++ {
			name := fmt.Sprintf("app%d", n)
			err := add(s, name)
			if err == nil {
				continue
			}
			failures++
			if !strings.Contains(err.Error(), syscall.EFBIG.Error()) || !strings.Contains(err.Error(), path) {
				return errors.Annotate(err, "unexpected error")
			}
			if _, found, _ := s.FindApplication(context.Background(), name); found {
				return errors.New("a write that failed is visible")
			}
		}
		if err := undo(); err != nil {
			return err
		}
		for range 5 {
			if n++; add(s, fmt.Sprintf("later%d", n)) != nil {
				return errors.New("writing still fails with room on the disk")
			}
		}
	}
	return s.Close()
}

func TestFullDiskFailsTheWriteAndLosesNothing(t *testing.T) {
	path := newPath(t)
	cmd, lines := start(t, "fill", path)
	acknowledged := rest(lines)
	require.NoError(t, cmd.Wait())
	assert.Greater(t, len(acknowledged), 20)
	assert.ElementsMatch(t, acknowledged, applicationNames(t, path))
}

func createOnFullDisk(path string) error {
	for _, size := range []uint64{0, 100, 2 * pageSize, 4 * pageSize} {
		undo, err := limitFiles(size)
		if err != nil {
			return err
		}
		if _, err := Open(path, store.Config{}); err == nil {
			return errors.New("opened")
		}
		if err := undo(); err != nil {
			return err
		}
	}
	return nil
}

func TestFailedCreationLeavesNoFile(t *testing.T) {
	path := newPath(t)
	cmd, _ := start(t, "create", path)
	require.NoError(t, cmd.Wait())
	assert.Empty(t, namesIn(t, filepath.Dir(path)))
}

func TestNamedPipeIsRefusedWithoutBlocking(t *testing.T) {
	path := newPath(t)
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	_, err := Open(path, store.Config{})
	assert.ErrorContains(t, err, "is not a regular file")
}

func TestFileDamagedWhileOpenFailsWritesWithoutACrashOrAHang(t *testing.T) {
	for name, damage := range map[string]func(older, now []byte) []byte{
		"emptied":     func(_, _ []byte) []byte { return nil },
		"truncated":   func(_, now []byte) []byte { return now[:3*pageSize] },
		"overwritten": func(older, _ []byte) []byte { return older },
		"zeroed": func(_, now []byte) []byte {
			clear(now[2*pageSize:])
			return now
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			s := open(t, path)
			older := readFile(t, path)
			require.NoError(t, s.SetApplications(t.Context(), applications(50)))
			writeFile(t, path, damage(older, readFile(t, path)))
			for range 2 {
				_, err := s.AddApplication(t.Context(), application("web"))
				assert.ErrorContains(t, err, "must be opened again")
			}
			require.NoError(t, s.Close())
			writeFile(t, path, older)
			open(t, path)
		})
	}
}
