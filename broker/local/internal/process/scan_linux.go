package process

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/broker/local/internal/owner"
)

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

func list() ([]entry, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	entries := make([]entry, 0, len(names))
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		switch e, err := inspect(pid); {
		case err == nil:
			entries = append(entries, e)
		case !os.IsNotExist(err) && !os.IsPermission(err) && !errors.Is(err, unix.ESRCH):
			// It has not simply gone, and a listing without it would be a lie.
			return nil, err
		}
	}
	return entries, nil
}

func inspect(pid int) (entry, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return entry{}, err
	}
	// The name, in brackets, may hold anything. See proc_pid_stat(5) for the rest.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 31 {
		return entry{}, fmt.Errorf("process %d: stat is too short", pid)
	}
	// A process whose first thread has ended reads as a zombie while others run.
	e := entry{pid: pid, zombie: fields[0] == "X" || fields[0] == "Z" && fields[17] == "1"}
	e.owner = bytes.Contains(stat, []byte(" ("+owner.Name+") "))
	var errs [4]error
	e.parent, errs[0] = strconv.Atoi(fields[1])
	e.session, errs[1] = strconv.Atoi(fields[3])
	e.started, errs[2] = strconv.ParseUint(fields[19], 10, 64)
	e.ignored, errs[3] = strconv.ParseUint(fields[30], 10, 64)
	return e, cmp.Or(errs[:]...)
}

// environment is empty for a process that is gone or is another user's.
func environment(pid int) []byte {
	env, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return env
}

// readLimitMark returns zero for a process that is gone or has no limit. Unlike prlimit(2),
// the file needs no capability for another user's process.
func readLimitMark(pid int) limitMark {
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, values, _ := strings.Cut(string(limits), "Max file locks")
	softLimit, _, _ := strings.Cut(strings.TrimSpace(values), " ")
	mark, _ := strconv.ParseUint(softLimit, 10, 64)
	return limitMark(mark)
}

// awaitNextStart returns a start time that all later processes reach, and no earlier
// one does. Those are in ticks since the boot, so it waits for the next tick.
func awaitNextStart() uint64 {
	const tick = 10 * time.Millisecond // USER_HZ is 100.
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel that Go runs on has this clock.
	up := time.Duration(now.Nano())
	time.Sleep(tick - up%tick)
	return uint64(up/tick) + 1
}
