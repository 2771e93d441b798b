package access

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
)

var firstUser, secondUser = User{UID: 60001, GID: 60002}, User{UID: 60003, GID: 60004}

// makeTop returns a directory of the given mode, with the subdirectory "inner" of mode 0700.
// Any user can reach its parent.
func makeTop(t *testing.T, mode os.FileMode) string {
	mounttest.Require(t)
	top := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(top), 0o755))
	require.NoError(t, os.Mkdir(top+"/inner", 0o700))
	require.NoError(t, os.Chmod(top, mode))
	return top
}

// hasPermission asks the kernel, with an option of test(1).
func hasPermission(t *testing.T, user User, option, path string) bool {
	cmd := exec.CommandContext(t.Context(), "test", option, path)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID}}
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, err)
	return err == nil
}

func allowUser(t *testing.T, user User, top, dir string) *Grant {
	grant := &Grant{User: user}
	t.Cleanup(func() { assert.NoError(t, grant.Revoke()) })
	require.NoError(t, grant.Allow(top, dir))
	return grant
}

func readMode(t *testing.T, path string) os.FileMode {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Mode().Perm()
}

func TestGrantAdmitsOneUserAndExposesNothing(t *testing.T) {
	top, outside := makeTop(t, 0o700), makeTop(t, 0o700)
	require.NoError(t, os.WriteFile(top+"/secret", nil, 0o644))
	require.NoError(t, os.Mkdir(top+"/inner/other", 0o755))
	require.NoError(t, allowUser(t, firstUser, top, top+"/inner").Allow(top, outside))

	assert.True(t, hasPermission(t, firstUser, "-x", top+"/inner"))
	for _, path := range []string{top, top + "/secret", top + "/inner", top + "/inner/other"} {
		assert.False(t, hasPermission(t, firstUser, "-r", path), path)
	}
	assert.False(t, hasPermission(t, firstUser, "-x", outside))
	assert.False(t, hasPermission(t, secondUser, "-x", top))
	assert.False(t, hasPermission(t, User{UID: secondUser.UID, GID: Host().GID}, "-x", top))

	require.NoError(t, os.Mkdir(top+"/inner/new", 0o755))
	require.NoError(t, Guard(top+"/inner/new"))
	assert.False(t, hasPermission(t, firstUser, "-x", top+"/inner/new"))
}

func TestUserIsAdmittedUntilItsLastGrantIsRevoked(t *testing.T) {
	top := makeTop(t, 0o700)
	first, second := allowUser(t, firstUser, top, top), allowUser(t, firstUser, top, top)
	allowUser(t, secondUser, top, top)
	require.NoError(t, first.Revoke())
	require.NoError(t, RevokeStale(top, top))
	assert.True(t, hasPermission(t, firstUser, "-x", top))

	require.NoError(t, second.Revoke())
	assert.False(t, hasPermission(t, firstUser, "-x", top))
	assert.True(t, hasPermission(t, secondUser, "-x", top))
}

func TestPublicPassageIsClosedAndItsGroupKeepsItsAccess(t *testing.T) {
	groupMember := User{UID: secondUser.UID, GID: Host().GID}
	for mode, groupHasAccess := range map[os.FileMode]bool{0o711: false, 0o751: true} {
		top := makeTop(t, mode)
		require.NoError(t, RevokeStale(top, top))
		assert.False(t, hasPermission(t, firstUser, "-x", top))
		assert.Equal(t, groupHasAccess, hasPermission(t, groupMember, "-x", top))
	}
}

func TestAdministratorsPermissionsAreKept(t *testing.T) {
	public := makeTop(t, 0o755)
	allowUser(t, firstUser, public, public+"/inner")
	assert.Equal(t, os.FileMode(0o755), readMode(t, public))
	assert.False(t, hasPermission(t, secondUser, "-x", public+"/inner"))

	for mask, isEnabled := range map[uint16]bool{0o5: true, 0: false} {
		top := makeTop(t, 0o700)
		require.NoError(t, acl{ownerKey: 0o7, userKey(secondUser.UID): 0o5, owningGroupKey: 0, maskKey: mask, otherKey: 0}.write(top))
		require.NoError(t, allowUser(t, firstUser, top, top).Revoke())
		assert.Equal(t, isEnabled, hasPermission(t, secondUser, "-x", top))
	}
}

func TestFilesystemWithoutACLsIsOpenedOnlyByItsAdministrator(t *testing.T) {
	top := makeTop(t, 0o700)
	require.NoError(t, unix.Mount("ramfs", top, "ramfs", 0, "mode=700"))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(top, 0)) })
	require.NoError(t, os.Mkdir(top+"/inner", 0o700))

	grant := &Grant{User: firstUser}
	require.ErrorContains(t, grant.Allow(top, top+"/inner"), "no POSIX ACLs; enable them, or let every user pass through with: chmod o+x "+top)
	assert.Equal(t, os.FileMode(0o700), readMode(t, top))

	require.NoError(t, os.Chmod(top, 0o711))
	require.NoError(t, RevokeStale(top, top))
	require.NoError(t, grant.Allow(top, top+"/inner"))
	assert.True(t, hasPermission(t, firstUser, "-x", top+"/inner"))
}
