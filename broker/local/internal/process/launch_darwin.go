package process

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// launch starts the program as the host's own child, since Darwin has no
// subreapers. What a killed host leaves runs until the next one's scan.
func (p *Process) launch(program string, c Command, output *os.File) error {
	cmd := &exec.Cmd{Path: program, Args: c.Args, Dir: c.Dir, Env: c.Env, SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: c.credential()}}
	var err error
	if cmd.ExtraFiles, err = listDescriptorsToClose(); err != nil {
		return err
	}
	if output != nil {
		cmd.Stdout, cmd.Stderr = output, output
	}
	if err := cmd.Start(); err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			return explain(program, errno)
		}
		return err
	}
	p.pid = cmd.Process.Pid
	p.hangUp = func() {
		if !closed(p.exited) {
			_ = unix.Kill(-p.pid, unix.SIGKILL)
		}
	}
	go func() {
		if p.result = cmd.Wait(); cmd.ProcessState != nil {
			p.result = exitError(cmd.ProcessState.Sys().(syscall.WaitStatus))
		}
		close(p.exited)
		close(p.released)
	}()
	return nil
}

// listDescriptorsToClose returns ExtraFiles that keep the host's descriptors from a child:
// each nil entry closes one, from 3 up to the highest that lacks close-on-exec.
func listDescriptorsToClose() ([]*os.File, error) {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(-1)
	highest := syscall.Stderr
	for _, name := range names {
		descriptor, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(descriptor), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			highest = max(highest, descriptor)
		}
	}
	return make([]*os.File, highest-syscall.Stderr), err
}
