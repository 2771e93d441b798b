package metadirtest

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
)

// resize2fs is over in milliseconds. To stop it in the middle, the test binary takes its
// place in PATH and traces the real one. The two talk through files in a directory.

const pauseVariable = "CHANDLER_TEST_PAUSE"

// Pause holds a run of resize2fs just before one of its writes.
type Pause struct {
	t   *testing.T
	dir string
}

// NewPause applies to the rest of the test, and to its subprocesses. TestMain must call
// [StandInForResize2fs].
func NewPause(t *testing.T) Pause {
	program, err := exec.LookPath("resize2fs")
	if err != nil {
		program, err = exec.LookPath("/sbin/resize2fs")
	}
	if err != nil {
		mounttest.Skip(t, err.Error())
	}
	self, err := os.Executable()
	require.NoError(t, err)
	p := Pause{t, t.TempDir()}
	require.NoError(t, os.Symlink(program, p.path("real")))
	require.NoError(t, os.Symlink(self, p.path("resize2fs")))
	t.Setenv("PATH", p.dir+":"+os.Getenv("PATH"))
	t.Setenv(pauseVariable, p.dir)
	t.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	return p
}

func (p Pause) path(name string) string { return filepath.Join(p.dir, name) }

func (p Pause) take(name string) bool { return os.Remove(p.path(name)) == nil }

func (p Pause) put(name, text string) error { return os.WriteFile(p.path(name), []byte(text), 0o600) }

// Before has the next run held before a write, counted from 1.
func (p Pause) Before(write int) { require.NoError(p.t, p.put("write", fmt.Sprint(write))) }

// Wait reports whether the run is being held, or has ended with fewer writes.
func (p Pause) Wait() (held bool) {
	p.t.Helper()
	require.Eventually(p.t, func() bool { held = p.take("held"); return held || p.take("ended") }, time.Minute, time.Millisecond, "resize2fs was not run")
	return held
}

// Resume lets the run that is held go on.
func (p Pause) Resume() { require.NoError(p.t, p.put("resume", "")) }

// Kill kills the run that is held.
func (p Pause) Kill() { require.NoError(p.t, p.put("kill", "")) }

// StandInForResize2fs is called first in TestMain, and does not return if the binary was run as that.
func StandInForResize2fs() {
	if filepath.Base(os.Args[0]) != "resize2fs" {
		return
	}
	p := Pause{dir: os.Getenv(pauseVariable)}
	args := append([]string{"resize2fs"}, os.Args[1:]...)
	text, _ := os.ReadFile(p.path("write"))
	if !p.take("write") {
		log.Fatal(unix.Exec(p.path("real"), args, os.Environ()))
	}
	write, _ := strconv.Atoi(string(text))
	if err := p.trace(args, write); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func (p Pause) trace(args []string, write int) error {
	runtime.LockOSThread() // Only the thread that started a process may trace it.
	cmd := &exec.Cmd{Path: p.path("real"), Args: args, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &unix.SysProcAttr{Ptrace: true, Pdeathsig: unix.SIGKILL}}
	if err := cmd.Start(); err != nil {
		return err
	}
	pid := cmd.Process.Pid
	// It stops on the way into each system call, and on the way out.
	for stops := 0; ; {
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, 0, nil); err != nil {
			return err
		}
		if !status.Stopped() {
			if status.ExitStatus() != 0 {
				return fmt.Errorf("exit status %d", status.ExitStatus())
			}
			return p.put("ended", "")
		}
		if isWriting(pid) {
			if stops++; stops == 2*write-1 {
				return p.hold(cmd)
			}
		}
		if err := unix.PtraceSyscall(pid, 0); err != nil {
			return err
		}
	}
}

// isWriting does not count standard output and standard error.
func isWriting(pid int) bool {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", pid))
	var call, fd int
	_, _ = fmt.Fscan(strings.NewReader(string(text)), &call, &fd)
	return (call == unix.SYS_WRITE || call == unix.SYS_PWRITE64) && fd > 2
}

func (p Pause) hold(cmd *exec.Cmd) error {
	if err := p.put("held", ""); err != nil {
		return err
	}
	for ; !p.take("resume"); time.Sleep(time.Millisecond) {
		// The directory goes when the test ends.
		if _, err := os.Stat(p.dir); err != nil || p.take("kill") {
			return cmp.Or(cmd.Process.Kill(), cmd.Wait())
		}
	}
	return cmp.Or(unix.PtraceDetach(cmd.Process.Pid), cmd.Wait())
}
