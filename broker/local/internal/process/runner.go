//go:build linux || darwin

// Package process runs programs so that nothing of them is left behind.
//
// Each program leads a session and a process group of its own, and has a mark in
// its environment. Its family is all that it starts. On Linux it also has a mark in
// its resource limits, and runs under an owner, which no descendant can leave, and
// which kills the family when the host dies.
//
// A scan finds a family by its session and its marks, and by descent from those. It
// stands in for an owner that was killed, and is all that macOS has. [Open] scans
// for what an earlier host left.
package process

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"
)

// MarkVariable is the environment variable that holds a family's mark.
const MarkVariable = "CHANDLER_PROCESS"

// lockPatience covers a host that was killed and has not quite finished dying.
const lockPatience = 300 * time.Millisecond

// Config configures a [Runner].
type Config struct {
	// Dir is made if need be, and serves one runner at a time.
	Dir string
	// Owner is the program to run as an owner. Default: this one.
	Owner  string
	Logger *slog.Logger
}

// Runner starts processes, and keeps a record of them in a directory that it
// has to itself.
type Runner struct {
	config  Config
	records string
	lock    *os.File
	// prefix starts every mark. It stands for the lock file, so no other runner
	// that is alive has it, not even one on a copy of the directory.
	prefix  string
	boot    string
	scanner scanner

	// limitMarks has a prefix that also stands for the lock file.
	limitMarks       limitMarkPool
	limitMarkWarning sync.Once
}

// leader is the record of a family. A pid alone proves nothing, since pids are
// used again.
type leader struct {
	Prefix  string `json:"owner"`
	Boot    string `json:"boot"`
	PID     int    `json:"pid"`
	Started uint64 `json:"started"`
}

// Open locks the directory, and kills what an earlier runner left. The error is
// AlreadyExists if another runner has it.
func Open(config Config) (*Runner, error) {
	dir := config.Dir
	r := &Runner{config: config, records: filepath.Join(dir, "processes"), boot: bootID()}
	if err := os.MkdirAll(r.records, 0o700); err != nil {
		return nil, err
	}
	var err error
	if r.lock, err = os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	if err = r.acquire(dir); err == nil {
		err = r.sweep()
	}
	if err != nil {
		_ = r.lock.Close()
		return nil, err
	}
	return r, nil
}

func (r *Runner) acquire(dir string) error {
	fd := int(r.lock.Fd())
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(10 * time.Millisecond) {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			break
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("locking %s: %w", dir, err)
		}
		if time.Now().After(deadline) {
			return errors.NewAlreadyExists(nil, fmt.Sprintf("directory %s is in use by another broker", dir))
		}
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return fmt.Errorf("locking %s: %w", dir, err)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d", stat.Dev, stat.Ino))
	r.prefix = fmt.Sprintf("%x-", sum[:8])
	r.limitMarks = limitMarkPool{prefix: newLimitMarkPrefix(binary.BigEndian.Uint64(sum[:])), inUse: map[limitMark]bool{}}
	return nil
}

// Close frees the directory. Kill every process first.
func (r *Runner) Close() error {
	err := r.sweep()
	// A child that is between fork and exec shares the lock, so closing the
	// file would not be enough.
	_ = unix.Flock(int(r.lock.Fd()), unix.LOCK_UN)
	_ = r.lock.Close()
	return err
}

// sweep kills every family of this directory, and drops the records.
func (r *Runner) sweep() error {
	files, err := os.ReadDir(r.records)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	recorded := map[int]uint64{}
	for _, file := range files {
		// A record that a crash cut short is skipped: the marks stand in for it.
		var l leader
		data, _ := os.ReadFile(filepath.Join(r.records, file.Name()))
		if json.Unmarshal(data, &l) == nil && l.Prefix == r.prefix && l.Boot == r.boot {
			recorded[l.PID] = l.Started
		}
	}

	// A host that one of its own units started has the mark too.
	ownSession, _ := unix.Getsid(0)
	marked := func(e entry) bool {
		return e.limitMark().prefix() == r.limitMarks.prefix || strings.HasPrefix(e.mark(), r.prefix)
	}
	sessions := map[int]bool{}
	err = r.killAll(func(all []entry) []entry {
		// A mark alone does not condemn a session: it may be that of a person
		// who has copied a unit's environment to try a command by hand.
		for _, e := range all {
			started, known := recorded[e.session]
			leads := e.pid == e.session
			if known && leads && started == e.started || (known || leads) && marked(e) {
				sessions[e.session] = true
			}
		}
		found := withDescendants(all, func(e entry) bool { return sessions[e.session] || marked(e) })
		return slices.DeleteFunc(found, func(e entry) bool { return e.session == ownSession })
	})
	if err != nil {
		return fmt.Errorf("ending processes that were left behind: %w", err)
	}
	for _, file := range files {
		_ = os.Remove(filepath.Join(r.records, file.Name())) // A stale record matches nothing.
	}
	return nil
}

func (r *Runner) recordPath(pid int) string { return filepath.Join(r.records, strconv.Itoa(pid)) }

// record is not synced: what loses the page cache also ends the processes.
func (r *Runner) record(pid int, started uint64) error {
	data, err := json.Marshal(leader{Prefix: r.prefix, Boot: r.boot, PID: pid, Started: started})
	if err != nil {
		return err
	}
	return os.WriteFile(r.recordPath(pid), data, 0o600)
}

// killPatience is how long a process may take to die of SIGKILL.
const killPatience = 10 * time.Second

// killAll kills the processes that pick chooses, until it chooses none alive in two listings
// in a row. One listing misses the child of a process that forks and exits while it is made.
func (r *Runner) killAll(pick func([]entry) []entry) error {
	seen := map[int]uint64{}
	wasEmpty := false
	for began := time.Now(); ; time.Sleep(pollDelay(began)) {
		all, err := r.scanner.scan()
		var left []entry
		for _, e := range pick(all) {
			if seen[e.pid] = e.started; !e.zombie {
				left = append(left, e)
			}
		}
		isEmpty := err == nil && len(left) == 0
		if isEmpty && wasEmpty {
			reap(all, seen)
			return nil
		}
		wasEmpty = isEmpty
		for _, e := range left {
			if e.owner && slices.ContainsFunc(left, func(child entry) bool { return child.parent == e.pid }) {
				// Only its owner holds a family together, so that goes last.
				_ = unix.Kill(e.pid, unix.SIGCONT)
				continue
			}
			_ = unix.Kill(e.pid, unix.SIGKILL)
			err = fmt.Errorf("process %d is still there %v after SIGKILL", e.pid, killPatience)
		}
		if err != nil && time.Since(began) > killPatience {
			return err
		}
	}
}

// reap collects the orphans of a killed owner, which are the host's children if it
// is process 1, as in a container. It leaves the host's other children alone.
func reap(all []entry, started map[int]uint64) {
	for _, e := range all {
		if at, seen := started[e.pid]; seen && at == e.started && e.parent == os.Getpid() && !e.owner {
			_, _ = unix.Wait4(e.pid, nil, unix.WNOHANG, nil)
		}
	}
}

// pollDelay grows with the time that a wait has taken.
func pollDelay(began time.Time) time.Duration {
	return min(max(time.Since(began)/4, time.Millisecond), 100*time.Millisecond)
}
