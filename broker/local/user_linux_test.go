package local_test

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
)

func newRootRig(t *testing.T, options ...func(*local.Config)) *rig {
	if os.Geteuid() != 0 {
		mounttest.Skip(t, "needs root")
	}
	r := newRig(t, options...)
	r.admitUsers()
	return r
}

func asSomeUser(spec state.Spec) state.Spec {
	spec.User = &someUser
	return spec
}

func TestOnlyARootHostRunsUnitsAsAnotherUser(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell("exec sleep 1000")
	spec.User = &state.User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	r.ensure(spec, 1)
	r.running()
	if os.Geteuid() != 0 {
		r.want.Spec.User = &someUser
		err := r.EnsureWorkload(t.Context(), r.want)
		assert.ErrorIs(t, err, errors.NotSupported)
		assert.ErrorContains(t, err, "must be root")
	}
}

func TestEveryCommandOfAnApplicationRunsAsItsUser(t *testing.T) {
	t.Parallel()
	r := newRootRig(t)
	note := func(file string) string {
		return `echo $(id -u) $(id -G) "$HOME $USER $LOGNAME" >` + file + ` && echo >/dev/stderr`
	}
	spec := withInit(asSomeUser(shell(note("main")+" && exec sleep 1000")), note("init"))
	spec.Readiness = &state.Probe{Command: shell(note("probe")).Command}
	spec.Operator = &state.OperatorSpec{Command: shell(note("operator") + "; exec sleep 1000").Command}
	r.ensure(spec, 1)
	r.running()
	for _, file := range []string{"init", "main", "probe", "operator"} {
		r.holds(file, "60123 60124 / 60123 60123\n")
	}
}

// findAccountWithAnotherGID returns an account whose primary group's number is not its UID.
func findAccountWithAnotherGID(t *testing.T) (uid uint32, gid string) {
	for uid := uint32(1); uid < 1000; uid++ {
		if account, err := user.LookupId(fmt.Sprint(uid)); err == nil && account.Gid != account.Uid {
			return uid, account.Gid
		}
	}
	mounttest.Skip(t, "needs an account whose GID is not its UID")
	return 0, ""
}

func TestUserWithoutAGIDHasItsPrimaryGroupAndKeepsItsStorage(t *testing.T) {
	t.Parallel()
	r, data := newRootRig(t), mount(t, 0, "data")
	uid, primaryGID := findAccountWithAnotherGID(t)
	spec := shell(`cd "$STORAGE_DATA" && umask 077 && echo >>file && echo $(id -G) $(stat -c %g . file "$FILES/a") $(wc -l <file) >ids; exec sleep 1000`)
	spec.Files, spec.Storage = map[string]string{"a": ""}, map[string]state.StorageSpec{"data": someStorage}
	for index, step := range []struct {
		user        state.User
		expectedGID string
	}{
		{state.User{UID: uid, GID: uid}, fmt.Sprint(uid)},
		{state.User{UID: uid, GID: uid, PrimaryGroup: true}, primaryGID},
		{state.User{UID: someUser.UID, GID: someUser.UID, PrimaryGroup: true}, fmt.Sprint(someUser.UID)},
	} {
		spec.User = &step.user
		r.ensure(spec, 1, data)
		eventually(t, func(c *assert.CollectT) {
			ids, _ := os.ReadFile(filepath.Join(data.Attachment.Path, "ids"))
			assert.Equal(c, fmt.Sprintf("%[1]s %[1]s %[1]s %[1]s %[2]d\n", step.expectedGID, index+1), string(ids))
		})
	}
}

func TestUsersProcessDiesWithItsOwner(t *testing.T) {
	t.Parallel()
	r := newRootRig(t)
	r.ensure(asSomeUser(shell(`test -e pids || echo $$ $PPID >pids; exec sleep 1000`)), 1)
	pids := strings.Fields(r.file("pids"))
	owner, err := strconv.Atoi(pids[1])
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(owner, syscall.SIGKILL))
	eventually(t, func(c *assert.CollectT) { assert.False(c, alive(pids[0])) })
}

func TestDirectoryInTheUsersWayIsNamedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	for name, place := range map[string]func(closed string, c *local.Config, spec *state.Spec, m *state.Mount){
		"Dir":     func(closed string, c *local.Config, _ *state.Spec, _ *state.Mount) { c.Dir = closed + "/in" },
		"WorkDir": func(closed string, c *local.Config, _ *state.Spec, _ *state.Mount) { c.WorkDir = closed + "/in" },
		"storage": func(closed string, _ *local.Config, _ *state.Spec, m *state.Mount) {
			m.Attachment.Path = closed + "/in"
		},
		"program": func(closed string, _ *local.Config, spec *state.Spec, _ *state.Mount) {
			spec.Command[0] = closed + "/sh"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, closed := newRootRig(t), t.TempDir()
			require.NoError(t, os.Mkdir(closed+"/in", 0o755))
			require.NoError(t, os.Symlink("/bin/sh", closed+"/sh"))
			require.NoError(t, os.Chmod(closed, 0o700))
			spec, data := asSomeUser(shell("exec sleep 1000")), mount(t, 0, "data")
			spec.Files, spec.Storage = map[string]string{"a": ""}, map[string]state.StorageSpec{"data": someStorage}
			place(closed, &r.config, &spec, &data)
			r.restart()

			r.ensure(spec, 1, data)
			r.shows(state.StatusError, fmt.Sprintf("user 60123:60124 cannot enter %s (mode 0700)", closed))
			r.shows(state.StatusError, "chmod o+x "+closed)
			require.NoError(t, os.Chmod(closed, 0o701))
			r.running()
		})
	}
}

func TestStorageFollowsEachChangeOfUser(t *testing.T) {
	t.Parallel()
	r := newRootRig(t)
	data := mount(t, 0, "data")
	file := filepath.Join(data.Attachment.Path, "d", "f")
	for _, user := range []*state.User{nil, &someUser, {UID: 60125, GID: 60125}, nil} {
		spec := withInit(shell("exec sleep 1000"), `umask 077; cd "$STORAGE_DATA"; mkdir -p d; echo >>d/f`)
		spec.User, spec.Storage = user, map[string]state.StorageSpec{"data": someStorage}
		r.ensure(spec, 1, data)
		r.running()
		info, err := os.Stat(file)
		require.NoError(t, err)
		if user == nil {
			user = new(state.User)
		}
		assert.Equal(t, user.UID, info.Sys().(*syscall.Stat_t).Uid)
	}
}

func TestRevertOfUserFindsAProgramInTheStorage(t *testing.T) {
	t.Parallel()
	r, data := newRootRig(t), mount(t, 0, "data")
	require.NoError(t, os.Symlink("/bin/sh", filepath.Join(data.Attachment.Path, "stored-sh")))
	spec := state.Spec{
		Command: []string{"stored-sh", "-c", "exec sleep 1000"}, Env: map[string]string{"PATH": "$(STORAGE_DATA):/usr/bin:/bin"},
		Storage: map[string]state.StorageSpec{"data": someStorage},
	}
	for _, user := range []*state.User{&someUser, {UID: 60125, GID: 60125}, &someUser} {
		spec.User = user
		r.ensure(spec, 1, data)
		r.running()
	}
}
