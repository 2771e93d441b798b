package process

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/broker/local/internal/owner"
)

// startPatience bounds the wait for a program that is no owner, and never answers.
const startPatience = 30 * time.Second

// launch starts an owner, and has it start the program.
func (p *Process) launch(program string, c Command, output *os.File) error {
	cmd, conn, err := p.startOwner(output)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrOwner, err)
	}
	// The owner starts nothing before it has the request, so the program inherits the mark.
	if err := setLimitMark(cmd.Process.Pid, p.limitMark); err != nil && !errors.Is(err, unix.ESRCH) {
		p.runner.limitMarkWarning.Do(func() {
			p.runner.config.Logger.Warn("cannot set RLIMIT_LOCKS, so a daemon may outlive a killed owner; make the hard limit unlimited", "error", err)
		})
	}
	_ = conn.SetDeadline(time.Now().Add(startPatience))
	_, err = conn.Write(owner.Request{Program: program, Dir: c.Dir, Args: c.Args, Env: c.Env, User: c.credential()}.Encode())
	var report owner.Report
	if err == nil {
		report, err = readReport(conn)
	}
	if report.Event != owner.Started {
		_ = conn.Close()
		_ = cmd.Process.Kill()
		ended := cmd.Wait()
		if report.Event == owner.Failed {
			errno := syscall.Errno(report.Value)
			if errno == syscall.ENOENT && c.User != nil && p.runner.config.Owner != "" {
				return fmt.Errorf("%w, or %s is too old to change user: install it again", explain(program, errno), cmd.Path)
			}
			return explain(program, errno)
		}
		// It may have been killed just after it started the program.
		_ = p.runner.killAll(func(all []entry) []entry {
			return withDescendants(all, p.isMarked)
		})
		return fmt.Errorf("%w: %s did not answer as an owner (%w)", ErrOwner, cmd.Path, cmp.Or(ended, err, io.EOF))
	}
	_ = conn.SetDeadline(time.Time{})

	p.pid = int(report.Value)
	p.hangUp = func() { _ = conn.CloseWrite() }
	go p.follow(cmd, conn)
	return nil
}

func setLimitMark(pid int, mark limitMark) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); err != nil {
		return err
	}
	limit.Cur = uint64(mark)
	return unix.Prlimit(pid, unix.RLIMIT_LOCKS, &limit, nil)
}

func (p *Process) startOwner(output *os.File) (*exec.Cmd, *net.UnixConn, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "owner"), os.NewFile(uintptr(ends[1]), "host")
	defer func() { _, _ = ours.Close(), theirs.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, err
	}

	// /proc/self/exe is the host's program even after an upgrade has replaced the file.
	// In a session of its own, the owner is spared whatever kills the host's group.
	cmd := &exec.Cmd{
		Path: cmp.Or(p.runner.config.Owner, "/proc/self/exe"), Args: []string{owner.Name}, Dir: "/",
		Env:        []string{owner.Variable + "=1", p.markVariable(), "GOMAXPROCS=1", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")},
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if output != nil {
		cmd.Stdout, cmd.Stderr = output, output
	}
	if err := cmd.Start(); err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	return cmd, conn.(*net.UnixConn), nil
}

// follow waits for the main process, and then for the owner. Reading the socket
// until it closes takes no thread, as waiting for a child would.
func (p *Process) follow(cmd *exec.Cmd, conn *net.UnixConn) {
	report, _ := readReport(conn)
	if report.Event == owner.Exited {
		p.result = exitError(syscall.WaitStatus(report.Value))
		close(p.exited)
	}
	_, _ = io.Copy(io.Discard, conn)
	ended := cmd.Wait()
	_ = conn.Close()
	p.empty = ended == nil
	close(p.released)
	if report.Event != owner.Exited {
		p.result = fmt.Errorf("%w (%v)", ErrOwner, cmd.ProcessState)
		close(p.exited)
	}
}

func readReport(conn io.Reader) (report owner.Report, err error) {
	err = binary.Read(conn, binary.BigEndian, &report)
	return report, err
}
