//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/state"
)

func TestOperations(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(hosttest.Operations){
		"plan": hosttest.Operations.Plan, "pause": hosttest.Operations.Pause,
		"restart": hosttest.Operations.Restart, "crash": hosttest.Operations.Crash,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(hosttest.Operations{Host: example.New(t)})
		})
	}
}

func TestOperatingCommandsSayWhatIsWrong(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	for cause, args := range map[string][]string{
		"takes one argument: an application's name": {"pause", "web", "db"},
		"takes one argument: the model file":        {"plan"},
		"cannot go with -follow":                    {"logs", "web", "-f", "-previous"},
		"must be a number of at least 1":            {"logs", "-tail", "0", "web"},
		"-timeout is for -wait":                     {"status", "-timeout", "1s"},
		"must be a positive duration":               {"status", "-wait", "-timeout", "60"},
		`unexpected argument "web"`:                 {"status", "web"},
	} {
		refused(t, h.Run(args...), 2, cause)
	}
	h.CommandFails("no host has used", "logs", "web")
	h.CommandFails("no host has used", "status", "-wait", "-timeout", "300ms")

	h.MoveProgram()
	assert.Contains(t, h.Run("-h").Stdout, "  moved host plan ")
}

func TestStatusWaitsForTheHostAndForAGoodFile(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(header + server("web", 1, "hello", "false"))
	running := h.StartWith("-model", h.ModelPath, "-listen", "127.0.0.1:0")
	status := func(args ...string) hosttest.Result {
		return h.Run(append([]string{"status", "-model", "model.yaml"}, args...)...)
	}
	result := status("-wait")
	assert.Zero(t, result.Code, result.Stderr)
	assert.Regexp(t, `web +active +1/1 .*\n\nmodel "shop" has converged\n$`, result.Stdout)

	h.WriteModel(header + "  web: {scael: 2}\n")
	running.WaitOutput(regexp.MustCompile("keeping the last good model"))
	refused(t, status("-wait", "-timeout", "300ms"), 1, `the model file is not in force: .*"scael"`)
	result = status()
	assert.Zero(t, result.Code, "without -wait, it is enough that the host answers")
	assert.Contains(t, result.Stdout, "scael")
}

func TestRestartLosesNoRequest(t *testing.T) {
	t.Parallel()
	h, running, port := startShop(t)
	before := running.Status().Applications["web"].Units
	h.Command("restart", "web")
	after := running.WaitStatus("the units have been replaced", func(s host.Status) bool {
		_, err := ask(hosttest.Client{}, port.String())
		require.NoError(t, err)
		return s.Converged
	})
	for i, unit := range after.Applications["web"].Units {
		assert.NotEqual(t, before[i].Data["pid"], unit.Data["pid"])
	}
}

func TestNoReaderOfLogsHoldsUpTheHost(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(header + `  quiet: {command: [sh, -c, "echo hello; exec sleep 1000"]}
  loud: {command: [sh, -c, "while sleep 0.1; do printf '%0500000d\\n' 0; done"]}
`)
	running := h.Start()
	running.WaitConverged()
	follow := func() *hosttest.Process {
		follower := h.LaunchCommand("logs", "quiet", "-follow")
		follower.WaitOutput(regexp.MustCompile(`^hello\n`))
		return follower
	}
	follow().Kill()
	interrupted := follow()
	interrupted.Signal(syscall.SIGINT)
	assert.Equal(t, hosttest.Result{Stdout: "hello\n"}, interrupted.Wait())
	follower := follow()

	unread, output, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _, _ = unread.Close(), output.Close() }()
	h.Stdout = output
	stuck := h.LaunchCommand("logs", "loud", "-f", "-tail", "all")
	h.Stdout = nil
	_, err = unread.Read(make([]byte, 1))
	require.NoError(t, err)
	h.Command("status")

	running.Stop(syscall.SIGTERM)
	refused(t, follower.Wait(), 1, "the host (is stopping|went away)")
	stuck.Signal(syscall.SIGTERM)
	stuck.Wait()
}

// grows raises the size of a unit's storage from 32MiB to 64MiB, checks that the data is kept,
// and returns the filesystem.
func grows(t *testing.T, h *hosttest.Host, provider string) host.Filesystem {
	t.Helper()
	model := func(size string) string {
		return header + counting("web", 1, fmt.Sprintf("{provider: %s, size: %s}", provider, size))
	}
	h.WriteModel(model("32MiB"))
	running := h.Start()
	status := running.WaitConverged()
	before := filesystem(status, "web/data/0")
	require.Equal(t, 1, visit(t, status, "web", 0))

	require.NoError(t, os.WriteFile(h.Dir+"/larger.yaml", []byte(model("64MiB")), 0o644))
	assert.Regexp(t, `grow +web/data/0 +from 32MiB to 64MiB`, h.Command("plan", "larger.yaml"))
	status = running.Apply(model("64MiB"))
	after := filesystem(status, "web/data/0")
	assert.Equal(t, before.ID, after.ID)
	assert.Equal(t, 64*state.MiB, after.Size)
	assert.Zero(t, after.GrowTo)
	assert.Equal(t, 2, visit(t, status, "web", 0))
	assert.Contains(t, running.Page(), "web/data/0|attached|"+provider+"|64MiB|")

	h.WriteModel(model("32MiB"))
	status = running.WaitStatus("the host refuses to shrink it", func(s host.Status) bool { return s.Converged && s.ModelError != "" })
	assert.Contains(t, status.ModelError, "cannot shrink")
	assert.Equal(t, 3, visit(t, status, "web", 0))
	return after
}

func TestRootfsGrowsWithItsData(t *testing.T) {
	t.Parallel()
	grows(t, example.New(t), "rootfs")
}
