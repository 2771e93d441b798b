//go:build linux || darwin

package hosttest

import (
	"encoding/json"
	"html"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
)

// Host is a place to run a program, again and again, on one model file and one
// data directory.
type Host struct {
	// Dir holds ModelPath and DataDir, which do not exist at first.
	Dir, ModelPath, DataDir string
	// Env is added to the test's own environment.
	Env []string
	// StartFlags are given to each Start.
	StartFlags []string
	// Stdout and Stderr, if set, take the place of the buffers that later runs print to.
	Stdout, Stderr io.Writer
	// Patience bounds each wait. It is long, for busy machines.
	Patience time.Duration

	t       testing.TB
	program string
	// user is nil for the test's own.
	user *syscall.Credential
}

// New returns a host that is not running. Nothing that it starts outlives the test.
func (p *Program) New(t testing.TB) *Host {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	h := &Host{
		Dir: dir, ModelPath: filepath.Join(dir, "model.yaml"), DataDir: filepath.Join(dir, "data"),
		Env: []string{
			"HOME=" + dir, "XDG_STATE_HOME=", "GORACE=atexit_sleep_ms=0 halt_on_error=1",
			// A host finds no cluster but the one that its test gives it.
			"KUBECONFIG=", "KUBERNETES_SERVICE_HOST=",
		},
		Patience: time.Minute, t: t, program: p.Path(t),
	}
	t.Cleanup(func() {
		for _, left := range processesIn(dir) {
			_ = syscall.Kill(left.PID, syscall.SIGKILL)
		}
	})
	return h
}

// DropRoot has later runs be those of an ordinary user, if the test's is root.
func (h *Host) DropRoot() {
	h.t.Helper()
	if os.Geteuid() != 0 {
		return
	}
	const nobody = 65534
	h.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	require.NoError(h.t, os.Chown(h.Dir, nobody, nobody))
	h.AdmitUsers()
}

// AdmitUsers lets any user reach Dir and the program.
func (h *Host) AdmitUsers() {
	h.t.Helper()
	for _, dir := range []string{filepath.Dir(h.Dir), filepath.Dir(h.program)} {
		require.NoError(h.t, os.Chmod(dir, 0o711))
	}
	require.NoError(h.t, os.Chmod(h.Dir, 0o755))
}

// MoveProgram gives later runs another executable path, as "go run" does.
func (h *Host) MoveProgram() {
	h.t.Helper()
	moved := filepath.Join(h.t.TempDir(), "moved host")
	require.NoError(h.t, os.Link(h.program, moved))
	h.program = moved
}

// WriteModel replaces the model file by renaming another into its place.
func (h *Host) WriteModel(model string) {
	h.t.Helper()
	require.NoError(h.t, os.WriteFile(h.ModelPath+".new", []byte(model), 0o644))
	require.NoError(h.t, os.Rename(h.ModelPath+".new", h.ModelPath))
}

// Flags name the host's model file and data directory, and any free port.
func (h *Host) Flags() []string {
	return []string{"-model", h.ModelPath, "-data", h.DataDir, "-listen", "127.0.0.1:0"}
}

// Start starts the program with Flags and extra, and waits for its status page.
func (h *Host) Start(extra ...string) *Running {
	h.t.Helper()
	return h.StartWith(slices.Concat(h.Flags(), h.StartFlags, extra)...)
}

var statusLine = regexp.MustCompile(`status page: (\S+)\n`)

// StartWith is Start with only the given arguments.
func (h *Host) StartWith(args ...string) *Running {
	h.t.Helper()
	r := &Running{Process: h.Launch(args...)}
	r.URL = r.WaitOutput(statusLine)[1]
	return r
}

// Run runs the program, with only the given arguments, until it exits.
func (h *Host) Run(args ...string) Result {
	h.t.Helper()
	return h.Launch(args...).Wait()
}

// Eventually waits until done.
func (h *Host) Eventually(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(h.Patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(h.t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// Running is a host process that serves its status.
type Running struct {
	*Process
	// URL is that of the status page. It ends in a slash.
	URL string
}

// Get returns the status code and body of one of the host's routes.
func (r *Running) Get(route string) (int, string) {
	r.host.t.Helper()
	code, body, err := Client{}.Do(r.URL + route)
	require.NoError(r.host.t, err)
	return code, body
}

// Page returns the text of the status page, with a bar after each cell.
func (r *Running) Page() string {
	_, page := r.Get("")
	return html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(strings.ReplaceAll(page, "</td>", "|"), ""))
}

// Status returns /status.json.
func (r *Running) Status() (status host.Status) {
	r.host.t.Helper()
	code, body := r.Get("status.json")
	require.Equal(r.host.t, http.StatusOK, code, body)
	require.NoError(r.host.t, json.Unmarshal([]byte(body), &status))
	return status
}

// WaitStatus returns the first status that is done.
func (r *Running) WaitStatus(what string, done func(host.Status) bool) (status host.Status) {
	r.host.t.Helper()
	r.host.Eventually(what, func() bool {
		status = r.Status()
		return done(status)
	})
	return status
}

// WaitConverged waits until the model file, which must be good, is live.
func (r *Running) WaitConverged() host.Status {
	r.host.t.Helper()
	status := r.WaitStatus("the host has converged", func(s host.Status) bool { return s.Converged })
	require.Empty(r.host.t, status.ModelError)
	return status
}

// Apply writes a model, and waits until it is live.
func (r *Running) Apply(model string) host.Status {
	r.host.t.Helper()
	r.host.WriteModel(model)
	return r.WaitConverged()
}

// Stop sends a signal, and expects a clean exit.
func (r *Running) Stop(signal syscall.Signal) Result {
	r.host.t.Helper()
	r.Signal(signal)
	result := r.Wait()
	assert.Zero(r.host.t, result.Code, "exit status")
	assert.Empty(r.host.t, result.Stderr)
	return result
}
