//go:build linux

// Package owner turns any program that imports it into the owner of one other
// program: a subreaper, which inherits every orphan among its descendants, so that
// none can get away. It reaps them, and kills them all when its host hangs up or
// dies. It exits with status 0 once none is left.
//
// Its init function does all this, if the process was started as an owner. The
// package must import nothing that is initialised later than syscall. Go then
// initialises it before package os, and so before any package of the host that
// could open a file or a connection. That is why it makes bare system calls.
package owner

import (
	"strconv"
	"syscall"
	"unsafe"
)

func init() {
	if _, isOwner := syscall.Getenv(Variable); isOwner {
		syscall.Exit(run())
	}
}

// run is on the main thread, which lasts as long as the process, as Pdeathsig needs.
func run() (status int) {
	// A set-user-ID host must not run programs for whoever asks.
	peer, err := syscall.GetsockoptUcred(socket, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err != nil || int(peer.Uid) != syscall.Geteuid() || int(peer.Gid) != syscall.Getegid() {
		println(Name + ": only a local broker may set " + Variable)
		return 2
	}
	request, ok := readRequest()
	if !ok {
		return 0
	}
	main, err := start(request)
	if err != nil {
		errno, _ := err.(syscall.Errno) //nolint:errorlint // Package syscall wraps nothing.
		Report{Failed, uint32(errno)}.send()
		return 0
	}
	ignoreSignals()
	Report{Started, uint32(main)}.send()

	go func() {
		awaitHangUp()
		for pause := int64(1e6); ; pause = min(2*pause, 100e6) {
			killChildren()
			_ = syscall.Nanosleep(new(syscall.NsecToTimespec(pause)), nil)
		}
	}()
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil); {
		case pid == main:
			Report{Exited, uint32(status)}.send()
			main = 0 // A later descendant may get the same number.
		case err == syscall.ECHILD:
			return 0
		}
	}
}

// start runs the program in a session of its own, so that no signal to its
// process group reaches the owner.
func start(r Request) (pid int, _ error) {
	const setChildSubreaper = 36
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		return 0, errno
	}
	name := []byte(Name + "\x00")
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)
	resetSignals()
	if err := closeDescriptorsOnExec(); err != nil {
		return 0, err
	}

	// Pdeathsig is for the instant before the tether takes over. A change of user clears it,
	// so package syscall sets it afterwards. The owner keeps its own user, and so its right to kill.
	pid, err := syscall.ForkExec(r.Program, r.Args, &syscall.ProcAttr{
		Dir: r.Dir, Env: r.Env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, Credential: r.User},
	})
	if err == nil {
		tether(pid)
	}
	return pid, err
}

// tether has the kernel kill a process group when this process dies, in case it
// is killed together with its host.
//
// It holds both ends of a pipe, each set to signal the group when it becomes
// ready, with SIGKILL in place of SIGIO. Closing either end makes the other ready.
// If any of this fails, the host's scan still finds the group.
func tether(group int) {
	var ends [2]int
	if syscall.Pipe2(ends[:], syscall.O_CLOEXEC) != nil {
		return
	}
	for _, end := range ends {
		for _, set := range [][2]int{{syscall.F_SETSIG, int(syscall.SIGKILL)}, {syscall.F_SETOWN, -group}, {syscall.F_SETFL, syscall.O_ASYNC}} {
			_, _, _ = syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(end), uintptr(set[0]), uintptr(set[1]))
		}
	}
}

// killChildren kills each child, and its process group, which can hold only
// descendants. Their own children then become the owner's, for the next call.
func killChildren() {
	pids, _ := listNumbers("/proc") // The next call finds the rest.
	for _, pid := range pids {
		// Only for a child that is alive is this zero.
		if exited, err := syscall.Wait4(pid, nil, syscall.WNOHANG|syscall.WALL, nil); exited != 0 || err != nil {
			continue
		}
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// closeDescriptorsOnExec keeps every descriptor above 2 from the program: the socket, and any
// that the host has without close-on-exec, as under flock(1) or systemd's socket activation.
func closeDescriptorsOnExec() error {
	descriptors, err := listNumbers("/proc/self/fd")
	for _, descriptor := range descriptors {
		if descriptor > syscall.Stderr {
			syscall.CloseOnExec(descriptor)
		}
	}
	return err
}

// listNumbers returns the names in a directory that are numbers. After an error it returns
// those that it has read.
func listNumbers(path string) (numbers []int, _ error) {
	dir, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(dir) }()
	buffer := make([]byte, 8<<10)
	for {
		n, err := syscall.ReadDirent(dir, buffer)
		if n <= 0 {
			return numbers, err
		}
		_, _, names := syscall.ParseDirent(buffer[:n], -1, nil)
		for _, name := range names {
			if number, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
}
