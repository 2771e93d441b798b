//go:build linux || darwin

package hosttest

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Process is one run of a host's program.
type Process struct {
	host           *Host
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Result is how a process ended. Code is -1 if a signal ended it.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// starting is held from a host's fork to its exec.
var starting sync.Mutex

// Launch starts the program with only the given arguments, and does not wait.
func (h *Host) Launch(args ...string) *Process {
	h.t.Helper()
	p := &Process{host: h, cmd: exec.Command(h.program, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env = h.Dir, append(os.Environ(), h.Env...)
	p.cmd.Stdout, p.cmd.Stderr = cmp.Or[io.Writer](h.Stdout, &p.stdout), cmp.Or[io.Writer](h.Stderr, &p.stderr)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: h.user}
	p.cmd.WaitDelay = 5 * time.Second
	starting.Lock()
	err := p.cmd.Start()
	starting.Unlock()
	require.NoError(h.t, err)
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // Wait reads the outcome from ProcessState.
	}()
	h.t.Cleanup(func() {
		// Only on Linux do units die with a host that is killed.
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-p.exited:
		case <-time.After(h.Patience):
			h.t.Error("the host did not stop at SIGTERM")
			p.Kill()
		}
		assert.NotContains(h.t, p.stderr.String(), "DATA RACE")
		if h.t.Failed() {
			h.t.Logf("%q printed:\n%s%s", args, p.stdout.String(), p.stderr.String())
		}
	})
	return p
}

// Signal sends a signal to the process alone.
func (p *Process) Signal(signal syscall.Signal) {
	p.host.t.Helper()
	require.NoError(p.host.t, p.cmd.Process.Signal(signal))
}

// Kill is kill -9. It returns once the process has gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *Process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to exit.
func (p *Process) Wait() Result {
	p.host.t.Helper()
	p.host.Eventually("the host has exited", p.hasExited)
	return Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.stderr.String()}
}

// WaitOutput waits until standard output matches, and returns the submatches.
func (p *Process) WaitOutput(pattern *regexp.Regexp) (match []string) {
	p.host.t.Helper()
	p.host.Eventually("the host prints "+pattern.String(), func() bool {
		exited := p.hasExited()
		match = pattern.FindStringSubmatch(p.stdout.String())
		return match != nil || exited
	})
	require.NotNil(p.host.t, match, "the host exited without printing %s", pattern)
	return match
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(data)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
