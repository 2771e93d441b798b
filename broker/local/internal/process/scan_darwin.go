package process

import (
	"time"

	"golang.org/x/sys/unix"
)

func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}

func list() ([]entry, error) {
	all, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	if err != nil {
		return nil, err
	}
	entries := make([]entry, len(all))
	for i := range all {
		entries[i] = describe(&all[i])
	}
	return entries, nil
}

func inspect(pid int) (entry, error) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return entry{}, err
	}
	return describe(info), nil
}

func describe(info *unix.KinfoProc) entry {
	const zombie = 5 // SZOMB
	e := entry{
		pid:     int(info.Proc.P_pid),
		parent:  int(info.Eproc.Ppid),
		ignored: uint64(info.Proc.P_sigignore),
		started: uint64(info.Proc.P_starttime.Nano()),
		zombie:  info.Proc.P_stat == zombie,
	}
	// Getsid(0) would give the host's own. One that has gone is in no session.
	if session, err := unix.Getsid(e.pid); err == nil && e.pid != 0 {
		e.session = session
	}
	return e
}

// environment also has the arguments. It is empty for a process that is gone or
// is another user's.
func environment(pid int) []byte {
	env, _ := unix.SysctlRaw("kern.procargs2", pid)
	return env
}

// readLimitMark returns no mark, since Darwin does not show another process's limits.
func readLimitMark(int) limitMark { return 0 }

// awaitNextStart returns a start time that all later processes reach, and no earlier one does.
func awaitNextStart() uint64 { return uint64(time.Now().UnixNano()) }
