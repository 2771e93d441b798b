//go:build linux || darwin

package process

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/internal/access"
)

// Command says what to run.
type Command struct {
	// Args starts with the program. A name with no slash is looked for in the
	// PATH of Env, and a relative one in Dir.
	Args []string
	// Env is the whole environment, as NAME=value. The last of a name wins.
	Env []string
	// Dir is the working directory, and must be absolute.
	Dir string
	// User needs root. Default: the host's, with its groups.
	User *access.User
	// Output gets stdout and stderr until the family has gone. What it fails to
	// take is dropped, so that a full disk does not stop the program. Default: none.
	Output io.Writer
}

func (c Command) credential() *syscall.Credential {
	if c.User == nil {
		return nil
	}
	return &syscall.Credential{Uid: c.User.UID, Gid: c.User.GID}
}

// ErrOwner is the kind of error for an owner that failed, through no fault of the
// program's.
var ErrOwner = errors.New("its owner failed")

// Process is a program and its family. Call Kill until it succeeds, also after the
// program has exited.
type Process struct {
	runner    *Runner
	mark      string
	limitMark limitMark
	// pid and started are the main process's. started is zero if it ended at once.
	pid     int
	started uint64

	// output is nil if the command has none. copied is closed when it has ended.
	output *os.File
	copied chan struct{}

	// result is set before exited is closed.
	exited chan struct{}
	result error

	// hangUp starts to kill the family. released is closed once the host's own child
	// has been waited for. Before that, empty is set if no process can be left.
	hangUp   func()
	released chan struct{}
	empty    bool
}

// Start runs a command, and records it for the next runner's scan. Its errors hold
// no argument but the program's name.
func (r *Runner) Start(c Command) (*Process, error) {
	p, err := r.StartBrief(c)
	if err != nil {
		return nil, err
	}
	if err := r.record(p.pid, p.started); err != nil {
		// The mark still finds it, and a full disk must not keep programs down.
		r.config.Logger.Warn("cannot record a process", "pid", p.pid, "error", err)
	}
	return p, nil
}

// StartBrief is Start without the record, for a command that is repeated often.
func (r *Runner) StartBrief(c Command) (_ *Process, err error) {
	p := &Process{runner: r, mark: r.prefix + rand.Text(), exited: make(chan struct{}), released: make(chan struct{})}
	p.limitMark = r.limitMarks.acquire()
	defer func() {
		if err != nil {
			r.limitMarks.release(p.limitMark)
			_ = p.output.Close()
			err = startError(c, err)
		}
	}()
	program, err := findProgram(c)
	if err != nil {
		return nil, err
	}
	var input *os.File
	if c.Output != nil {
		if p.output, input, err = os.Pipe(); err != nil {
			return nil, err
		}
		defer func() { _ = input.Close() }()
		if c.User != nil {
			// Only a pipe's owner can open it again, as /dev/stderr. Most programs never do.
			_ = input.Chown(int(c.User.UID), int(c.User.GID))
		}
	}
	c.Env = lastOfEach(append(slices.Clip(c.Env), p.markVariable()))
	if err := p.launch(program, c, input); err != nil {
		return nil, err
	}
	if e, err := inspect(p.pid); err == nil {
		p.started = e.started
	}
	if p.output != nil {
		p.copied = make(chan struct{})
		go func() {
			defer close(p.copied)
			copyOutput(lossy{c.Output}, p.output)
		}()
	}
	return p, nil
}

func (p *Process) markVariable() string { return MarkVariable + "=" + p.mark }

func (p *Process) isMarked(e entry) bool { return e.limitMark() == p.limitMark || e.mark() == p.mark }

// lastOfEach drops each variable that a later one of the same name overrides.
func lastOfEach(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name], kept = true, append(kept, variable)
		}
	}
	slices.Reverse(kept)
	return kept
}

// PID is that of the main process, and of its group and session.
func (p *Process) PID() int { return p.pid }

// Exited is closed when the main process has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Err says how the main process ended, as in "exit status 3" or "signal: killed",
// and is nil for status 0. Call it only once Exited is closed.
func (p *Process) Err() error { return p.result }

// Status returns how the main process ended, as a shell gives it. One that has lost its owner,
// or has yet to die of a kill, counts as killed.
func (p *Process) Status() int {
	const signalled = 128
	if !closed(p.exited) || errors.Is(p.result, ErrOwner) {
		return signalled + int(syscall.SIGKILL)
	}
	exit, _ := errors.AsType[exited](p.result)
	status := syscall.WaitStatus(exit)
	if status.Signaled() {
		return signalled + int(status.Signal())
	}
	return status.ExitStatus()
}

// exited is the error of a process that did not succeed.
type exited syscall.WaitStatus

func (e exited) Error() string {
	if status := syscall.WaitStatus(e); status.Signaled() {
		return fmt.Sprintf("signal: %v", status.Signal())
	}
	return fmt.Sprintf("exit status %d", syscall.WaitStatus(e).ExitStatus())
}

func exitError(status syscall.WaitStatus) error {
	if status.Signaled() || status.ExitStatus() != 0 {
		return exited(status)
	}
	return nil
}

// Detached reports whether the main process has succeeded and left others running,
// as a program does that puts itself in the background.
func (p *Process) Detached() bool {
	if !closed(p.exited) || p.result != nil {
		return false
	}
	members, _ := p.members()
	return len(members) > 0
}

// copyOutput copies a pipe until it ends or its read deadline passes. It then copies what
// the pipe still holds, so that a slow disk loses none of a program's last output.
func copyOutput(destination io.Writer, pipe *os.File) {
	if _, err := io.Copy(destination, pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	const maxPipeSize = 1 << 20
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		buffer := make([]byte, maxPipeSize)
		n, _ := syscall.Read(int(fd), buffer) // The descriptor is non-blocking.
		_, _ = destination.Write(buffer[:max(n, 0)])
	})
}

// finishOutput passes on the last of the output.
func (p *Process) finishOutput() {
	if p.output != nil {
		// The deadline is for a process that was handed the pipe, or got away with it.
		_ = p.output.SetReadDeadline(time.Now().Add(time.Second))
		<-p.copied
		_ = p.output.Close()
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

type lossy struct{ io.Writer }

func (l lossy) Write(p []byte) (int, error) {
	_, _ = l.Writer.Write(p)
	return len(p), nil
}
