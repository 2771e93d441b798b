package access_test

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/access"
	"github.com/chandler-go/chandler/internal/test/mounttest"
)

func TestMain(m *testing.M) {
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

var ann, bob = access.User{UID: 60001, GID: 60002}, access.User{UID: 60003, GID: 60004}

// tree makes files, and their folders, that anyone may read.
func tree(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for _, file := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), nil, 0o644))
	}
	return dir
}

func stat(t *testing.T, path string) (access.User, os.FileMode) {
	t.Helper()
	info, err := os.Lstat(path)
	require.NoError(t, err)
	sys := info.Sys().(*syscall.Stat_t)
	return access.User{UID: sys.Uid, GID: sys.Gid}, info.Mode().Perm()
}

func owns(t *testing.T, want access.User, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		have, _ := stat(t, filepath.Join(dir, name))
		assert.Equal(t, want, have, name)
	}
}

func bind(t *testing.T, from, to string) {
	require.NoError(t, unix.Mount(from, to, "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(to, 0)) })
}

func TestGivingStaysInsideTheDirectory(t *testing.T) {
	mounttest.Require(t)
	dir, outside := tree(t, "d/a", "d/b", "mount/hidden"), tree(t, "linked", "pointed", "d/mounted")
	require.NoError(t, os.Link(dir+"/d/b", dir+"/twin"))
	require.NoError(t, os.Link(outside+"/linked", dir+"/hard"))
	require.NoError(t, os.Symlink(outside+"/pointed", dir+"/soft"))
	require.NoError(t, os.Symlink(outside, dir+"/folder"))
	require.NoError(t, unix.Mkfifo(dir+"/pipe", 0o600))
	bind(t, outside+"/d", dir+"/mount")

	require.NoError(t, access.Give(t.Context(), dir, ann, func() {}))
	owns(t, ann, dir, ".", "d", "d/a", "d/b", "twin", "soft", "folder", "pipe")
	owns(t, access.Host(), outside, ".", "linked", "pointed", "d", "d/mounted")
	require.NoError(t, access.Give(t.Context(), dir, ann, func() { t.Error("it walked again") }))
}

// cutShort ends after a number of looks.
type cutShort struct {
	context.Context
	looks int
}

func (c *cutShort) Err() error {
	if c.looks--; c.looks < 0 {
		return context.Canceled
	}
	return nil
}

func TestGivingThatIsCutShortIsFinishedForAnyUser(t *testing.T) {
	mounttest.Require(t)
	for _, next := range []access.User{ann, bob, access.Host()} {
		dir := tree(t, "a", "b", "c", "d")
		require.NoError(t, access.Give(t.Context(), dir, ann, func() {}))
		require.ErrorIs(t, access.Give(&cutShort{t.Context(), 2}, dir, bob, func() {}), context.Canceled)
		require.NoError(t, access.Give(t.Context(), dir, next, func() {}))
		owns(t, next, dir, ".", "a", "b", "c", "d")
	}
}

func TestOnlyWhatWasGivenIsTakenBack(t *testing.T) {
	mounttest.Require(t)
	dir := tree(t, "a")
	require.NoError(t, os.Chown(dir, int(bob.UID), int(bob.GID)))
	require.NoError(t, access.TakeBack(t.Context(), dir, func() { t.Error("it took a program's own choice") }))
	require.NoError(t, access.Give(t.Context(), dir, ann, func() {}))
	require.NoError(t, access.TakeBack(t.Context(), dir, func() {}))
	owns(t, access.Host(), dir, ".", "a")
	require.NoError(t, access.TakeBack(t.Context(), dir, func() { t.Error("it walked again") }))
}

func TestReadOnlyMountIsGivenAndStaysReadOnly(t *testing.T) {
	mounttest.Require(t)
	dir := tree(t, "d/a")
	bind(t, dir, dir)
	require.NoError(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	require.NoError(t, access.Give(t.Context(), dir, ann, func() {}))
	owns(t, ann, dir, ".", "d/a")
	assert.ErrorIs(t, os.WriteFile(dir+"/new", nil, 0o600), unix.EROFS)
}
