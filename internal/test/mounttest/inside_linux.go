package mounttest

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

func runInside(variable string) (code int, _ error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("the user is not root")
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread() // Pdeathsig fires when the thread that forked ends.
	defer runtime.UnlockOSThread()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(os.Environ(), variable), os.Stdin, os.Stdout, os.Stderr
	// Given this flag, Go also makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode(), nil
}
