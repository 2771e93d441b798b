package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// ErrNotInstalled is the kind of error for a program that is missing.
var ErrNotInstalled = errors.New("is not installed")

const loopback = "127.0.0.1"

// Installed reports whether [Start] will find PostgreSQL.
func Installed() bool {
	_, err := command("", "initdb")
	return err == nil
}

// command prepares a program to run in dir, as an ordinary user.
func command(dir, program string, args ...string) (*exec.Cmd, error) {
	// Debian keeps these off an ordinary user's PATH.
	places, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program)
	slices.Reverse(places)
	if binDirectory := os.Getenv("CHANDLER_POSTGRES_BIN"); binDirectory != "" {
		places = []string{filepath.Join(binDirectory, program)}
	}
	for _, place := range append(places, program, "/usr/sbin/"+program) {
		if path, err := exec.LookPath(place); err == nil {
			cmd := exec.Command(path, args...)
			cmd.Dir, cmd.Env = dir, []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
			return cmd, confine(cmd)
		}
	}
	return nil, fmt.Errorf("%s %w", program, ErrNotInstalled)
}

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// startProcess returns once the program answers a query at the URL.
func startProcess(dir, database, program string, args ...string) (*process, error) {
	cmd, err := command(dir, program, args...)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, program+".log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log

	p, started := &process{cmd, make(chan struct{})}, make(chan error)
	go func() {
		defer close(p.exited)
		// The signal for a parent's death follows the thread that started the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	if err := p.await(database); err != nil {
		p.end(syscall.SIGQUIT)
		out, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("starting %s: %w\n%s", program, err, out)
	}
	return p, nil
}

func (p *process) await(database string) error {
	for late := time.After(time.Minute); ; {
		_, err := Query(database, "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return err
		case <-late:
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *process) end(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // It may have exited.
	<-p.exited
}

func writeFile(path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return handOver(path)
}

func listen() (net.Listener, error) { return net.Listen("tcp", loopback+":0") }

func port(address string) string { return address[len(loopback+":"):] }
