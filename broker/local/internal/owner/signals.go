//go:build linux

package owner

import (
	"syscall"
	"unsafe"
)

// These are the kernel's, on every architecture but MIPS, where the calls fail.
const (
	defaultHandler, ignoreHandler = 0, 1

	lastSignal = 64
	setSize    = lastSignal / 8
	setMask    = 2
)

// resetSignals undoes what a program would inherit, such as the SIGHUP that nohup
// ignores. A shell cannot trap a signal that was ignored when it started.
func resetSignals() {
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		setHandler(signal, defaultHandler)
	}
	var none uint64
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK, setMask, uintptr(unsafe.Pointer(&none)), 0, setSize, 0, 0)
}

// ignoreSignals keeps the owner alive through a signal that was meant for its
// host, or that a program sends to its parent. Ignoring SIGCHLD would discard the
// children's exit statuses.
func ignoreSignals() {
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		if signal != syscall.SIGCHLD {
			setHandler(signal, ignoreHandler)
		}
	}
}

// setHandler does nothing for SIGKILL and SIGSTOP.
func setHandler(signal syscall.Signal, handler uintptr) {
	action := [8]uintptr{handler} // No flags and an empty mask follow it.
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, setSize, 0, 0)
}
