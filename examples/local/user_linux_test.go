package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/internal/test/mounttest"
)

// openTo returns the paths under dir that a user can read or write. It is told their names,
// so only permissions keep it out.
func openTo(t *testing.T, uid uint32, dir string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `for path; do if test -r "$path" -o -w "$path"; then echo "$path"; fi; done`, "sh")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() != fs.ModeSymlink {
			cmd.Args = append(cmd.Args, path)
		}
		return nil // A process's record may have just gone.
	}))
	return strings.Fields(output(t, cmd))
}

func TestUserReachesItsOwnStorageAndFilesAndNothingElse(t *testing.T) {
	requireLoops(t)
	t.Parallel()
	h := example.New(t)
	t.Cleanup(func() { reboot(t, h.Dir) })
	h.AdmitUsers()
	const (
		storage = `{a: {}, b: {provider: tmpfs, size: 1MiB}, c: {provider: loop, size: 8MiB}}`
		write   = `for d in "$STORAGE_A" "$STORAGE_B" "$STORAGE_C"; do (umask 077; echo >>"$d/data"); chmod 755 "$d"; done`
		read    = `cat "$STORAGE_A/data" "$STORAGE_B/data" "$STORAGE_C/data" && ! touch "$STORAGE_B/no" && ! touch "$STORAGE_C/no"`
	)
	app := func(name, user, init, storage string) string {
		return fmt.Sprintf("  %s: {%s command: [chandler-example, serve], ports: [80], init: [[sh, -ec, '%s']], secret-files: {key: x}, storage: %s}\n",
			name, user, init, storage)
	}
	others := app("other", "", write, storage)
	onlyItsOwn := func(status host.Status, uid uint32) {
		t.Helper()
		open := openTo(t, uid, h.DataDir)
		for _, path := range open {
			assert.Regexp(t, `/(storage(/\.tmpfs)?|files)/(mine|reader)-`, path)
		}
		for name, app := range status.Applications {
			for _, filesystem := range app.Units[0].Filesystems {
				assert.Equal(t, name != "other", strings.Contains(fmt.Sprint(open), filesystem.Path+"/data"), filesystem.Path)
			}
		}
	}

	// Until a unit has a user, the directories are closed as they always were.
	h.WriteModel(header + others + app("mine", "", write, storage))
	running := h.Start()
	running.WaitConverged()
	require.NoError(t, os.WriteFile(filepath.Join(h.DataDir, "copied.backup"), nil, 0o644))
	assert.Empty(t, openTo(t, 60001, h.DataDir))

	status := running.Apply(header + others + app("mine", "user: 60001:60001,", strings.Replace(write, `chmod 755 "$d"; `, "", 1), storage))
	onlyItsOwn(status, 60001)
	require.NoError(t, os.WriteFile(filepath.Join(h.DataDir, "saved.backup"), nil, 0o644))
	assert.Empty(t, openTo(t, 60002, h.DataDir))
	require.NoError(t, os.Chmod(filepath.Join(h.DataDir, "saved.backup"), 0o600))

	// Another user takes the data over, read-only where the provider can do that.
	ids := status.Applications["mine"].Units[0].Filesystems
	running.Apply(header + others)
	imported := fmt.Sprintf(`{a: {import: %s}, b: {provider: tmpfs, size: 1MiB, read-only: true, import: %s}, c: {provider: loop, size: 8MiB, read-only: true, import: %s}}`,
		ids[0].ID, ids[1].ID, ids[2].ID)
	onlyItsOwn(running.Apply(header+others+app("reader", "user: 60002:60002,", read, imported)), 60002)
	assert.Empty(t, openTo(t, 60001, h.DataDir))

	// A new filesystem is private even before its unit starts.
	h.WriteModel(header + others + "  job: {job: true, command: [\"false\"]}\n  late: {needs: [job], command: [\"true\"], storage: {c: {provider: loop, size: 8MiB}}}\n")
	running.WaitOutput(regexp.MustCompile(`late/c/0: attached`))
	assert.Empty(t, openTo(t, 60001, h.DataDir))
}

func TestDataDirectoryAdmitsOnlyTheUsersOfPresentUnits(t *testing.T) {
	if os.Geteuid() != 0 {
		mounttest.Skip(t, "needs root")
	}
	t.Parallel()
	h := example.New(t)
	h.AdmitUsers()
	formatModel := func(user string) string {
		return header + "  web: {" + user + ` command: [chandler-example, serve], ports: [80], init: [[touch, $(STORAGE_DATA)/file]], storage: {data: {}}}`
	}
	saved := filepath.Join(h.DataDir, "saved.backup")
	requireAdmitted := func(expected ...uint32) {
		t.Helper()
		require.NoError(t, os.WriteFile(saved, nil, 0o644))
		var admitted []uint32
		for _, uid := range []uint32{60001, 60002, 60003} {
			if len(openTo(t, uid, h.DataDir)) > 0 {
				admitted = append(admitted, uid)
			}
		}
		require.Equal(t, expected, admitted)
	}

	// The second release left its directories with mode 0711.
	for _, name := range []string{"", "local-broker", "storage"} {
		require.NoError(t, os.Mkdir(filepath.Join(h.DataDir, name), 0o700))
		require.NoError(t, os.Chmod(filepath.Join(h.DataDir, name), 0o711))
	}
	h.WriteModel(formatModel(""))
	running := h.Start()
	running.WaitConverged()
	requireAdmitted()

	running.Apply(formatModel("user: 60001,"))
	requireAdmitted(60001)

	running.Kill()
	h.WriteModel(formatModel("user: 60002,"))
	running = h.Start()
	running.WaitConverged()
	requireAdmitted(60002)

	running.Stop(syscall.SIGINT)
	requireAdmitted()
}
