//go:build linux

package process

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/mounttest"
)

var quiet = slog.New(slog.DiscardHandler)

// TestMain lets the test binary be a host, which runs a script and passes on its
// output until its own input ends.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "host" {
		if os.Getpid() == 1 { // It needs the /proc of its own namespace.
			if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
				panic(err)
			}
		}
		r, err := Open(Config{Dir: os.Args[2], Logger: quiet})
		if err != nil {
			panic(err)
		}
		p, err := r.Start(script(os.Args[3], os.Stdout))
		if err != nil {
			panic(err)
		}
		go func() {
			<-p.Exited()
			fmt.Println("ended:", p.Kill())
		}()
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

func script(text string, output io.Writer) Command {
	return Command{Args: []string{"sh", "-c", text}, Env: []string{"PATH=" + os.Getenv("PATH")}, Dir: "/", Output: output}
}

func open(t *testing.T, dir string) *Runner {
	r, err := Open(Config{Dir: dir, Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

// readPIDs reads processes that name themselves, one to a line.
func readPIDs(t *testing.T, output io.Reader, n int) (found []entry) {
	for lines := bufio.NewScanner(output); len(found) < n; {
		require.True(t, lines.Scan())
		pid, err := strconv.Atoi(lines.Text())
		require.NoError(t, err)
		e, err := inspect(pid)
		require.NoError(t, err)
		t.Cleanup(func() {
			if alive(e) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		})
		found = append(found, e)
	}
	return found
}

func alive(e entry) bool {
	now, err := inspect(e.pid)
	return err == nil && now.started == e.started && !now.zombie
}

func awaitDeath(t *testing.T, all ...entry) {
	t.Helper()
	for _, e := range all {
		require.Eventually(t, func() bool { return !alive(e) }, 30*time.Second, time.Millisecond, "process %d", e.pid)
	}
}

// start runs a script in this process, and returns the first n that name themselves.
func start(t *testing.T, r *Runner, text string, n int) (*Process, []entry) {
	output, input, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = output.Close(), input.Close() })
	p, err := r.Start(script(text, input))
	require.NoError(t, err)
	return p, readPIDs(t, output, n)
}

// startHost starts a command that ends in the test binary, as a host.
func startHost(t *testing.T, cmd *exec.Cmd, dir, text string) (output io.Reader, _ error) {
	cmd.Args = append(cmd.Args, "host", dir, text)
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err = cmd.StdoutPipe()
	require.NoError(t, err)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return output, nil
}

func self(t *testing.T) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// host runs a script under another process, and returns a way to kill -9 that.
func host(t *testing.T, dir, text string, n int) (_ []entry, kill func()) {
	cmd := exec.Command(self(t))
	output, err := startHost(t, cmd, dir, text)
	require.NoError(t, err)
	return readPIDs(t, output, n), func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
}

const (
	// stubborn has no mark, and takes notice only of SIGKILL.
	stubborn = `env -i sh -c 'trap "" TERM HUP INT IO PIPE; echo $$; exec sleep 1000'`
	daemon   = `setsid sh -c 'echo $$; exec sleep 1000'`
	// fugitive also has no session or parent that a scan could identify it by.
	fugitive = `setsid -f ` + stubborn
	// nameOwner names the owner, as the others name themselves.
	nameOwner = `echo $PPID; `
)

func TestWholeFamilyDiesWithAKilledHost(t *testing.T) {
	t.Parallel()
	family, kill := host(t, t.TempDir(), nameOwner+"echo $$; "+fugitive+"; "+stubborn+" & wait", 4)
	kill()
	awaitDeath(t, family...)
}

func TestOpenKillsWhatOutlivedBothHostAndOwner(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	family, kill := host(t, dir, nameOwner+stubborn+" & "+daemon+" & wait", 3)
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGSTOP))
	kill()
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGKILL))

	inGroup, outside := family[1], family[2]
	if outside.session != outside.pid {
		inGroup, outside = outside, inGroup
	}
	awaitDeath(t, inGroup)
	require.True(t, alive(outside), "it has left the group, so the kernel spares it")
	open(t, dir)
	assert.False(t, alive(outside))
}

func TestOpenLosesNothingThatASlowOwnerStillHolds(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	family, kill := host(t, dir, nameOwner+fugitive+"; exec sleep 1000", 2)
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGSTOP))
	kill()
	open(t, dir)
	assert.False(t, alive(family[0]) || alive(family[1]))
}

func TestScanStandsInForAKilledOwner(t *testing.T) {
	t.Parallel()
	p, family := start(t, open(t, t.TempDir()), nameOwner+stubborn+" & "+daemon+" & wait", 3)
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGKILL))
	<-p.Exited()
	assert.ErrorIs(t, p.Err(), ErrOwner)
	require.NoError(t, p.Kill())
	assert.False(t, slices.ContainsFunc(family, alive))
}

func TestDaemonOfAKilledOwnerIsKilledAndNoOtherProcess(t *testing.T) {
	t.Parallel()
	const script = nameOwner + fugitive + "; exec sleep 1000"
	runner := open(t, t.TempDir())
	p, family := start(t, runner, script, 2)
	sibling, siblingFamily := start(t, runner, script, 2)
	foreign, foreignFamily := start(t, open(t, t.TempDir()), script, 2)

	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGKILL))
	<-p.Exited()
	require.True(t, alive(family[1]))
	require.NoError(t, p.Kill())
	assert.False(t, alive(family[1]))
	assert.True(t, alive(siblingFamily[1]) && alive(foreignFamily[1]))
	assert.NoError(t, errors.Join(sibling.Kill(), foreign.Kill()))
	assert.Empty(t, runner.limitMarks.inUse)
}

func TestOpenKillsADaemonThatOutlivedHostAndOwner(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	family, killHost := host(t, dir, nameOwner+fugitive+"; exec sleep 1000", 2)
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGSTOP))
	killHost()
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGKILL))
	awaitDeath(t, family[0])

	open(t, t.TempDir())
	require.True(t, alive(family[1]), "the runner of another directory must not kill it")
	open(t, dir)
	assert.False(t, alive(family[1]))
}

func TestLimitMarkInUseIsSkippedWhenTheIndexWraps(t *testing.T) {
	t.Parallel()
	pool := &open(t, t.TempDir()).limitMarks
	first := pool.acquire()
	pool.lastIndex = familyIndexMask
	for range 3 {
		mark := pool.acquire()
		assert.NotEqual(t, first, mark)
		assert.Equal(t, pool.prefix, mark.prefix())
	}
}

func TestOwnerOutlastsSignalsThatAreNotForIt(t *testing.T) {
	t.Parallel()
	p, family := start(t, open(t, t.TempDir()), nameOwner+"exec sleep 1000", 1)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1} {
		require.NoError(t, syscall.Kill(family[0].pid, signal))
	}
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGUSR2))
	<-p.Exited()
	assert.EqualError(t, p.Err(), "signal: user defined signal 2")
	assert.NoError(t, p.Kill())
}

func TestHostThatIsProcessOneGetsNoZombies(t *testing.T) {
	t.Parallel()
	const orphans = `for i in $(seq 20); do (true &); done; `
	for name, c := range map[string]struct{ script, last string }{
		"while it runs":             {orphans + "echo running; exec sleep 1000", "running"},
		"after its owner is killed": {orphans + "sleep 1000 & kill -KILL $PPID; wait", "ended: <nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command(self(t))
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
			output, err := startHost(t, cmd, t.TempDir(), c.script)
			if err != nil {
				mounttest.Skip(t, "needs a PID namespace: "+err.Error())
			}
			line, _ := bufio.NewReader(output).ReadString('\n')
			require.Equal(t, c.last+"\n", line)
			require.Eventually(t, func() bool {
				all, err := list()
				inside := withDescendants(all, func(e entry) bool { return e.pid == cmd.Process.Pid })
				return err == nil && !slices.ContainsFunc(inside, func(e entry) bool { return e.zombie })
			}, 30*time.Second, time.Millisecond)
		})
	}
}

func TestProgramStartsWithDefaultSignalHandling(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sh", "-c", `trap "" HUP INT TSTP TTOU; exec "$@"`, "sh", self(t))
	output, err := startHost(t, cmd, t.TempDir(), `exec grep -E '^Sig(Blk|Ign)' /proc/self/status`)
	require.NoError(t, err)
	lines := bufio.NewScanner(output)
	for _, name := range []string{"SigBlk", "SigIgn"} {
		require.True(t, lines.Scan())
		assert.Equal(t, name+":\t0000000000000000", lines.Text())
	}
}

func TestHostsOwnChildrenAreLeftAlone(t *testing.T) {
	t.Parallel()
	exited, running := exec.Command("sh", "-c", "exit 5"), exec.Command("sleep", "1000")
	require.NoError(t, errors.Join(exited.Start(), running.Start()))
	p, family := start(t, open(t, t.TempDir()), nameOwner+daemon+" & wait", 2)
	require.NoError(t, syscall.Kill(family[0].pid, syscall.SIGKILL)) // This has the host scan and reap.
	require.NoError(t, p.Kill())

	assert.EqualError(t, exited.Wait(), "exit status 5")
	require.NoError(t, running.Process.Signal(syscall.SIGINT))
	assert.EqualError(t, running.Wait(), "signal: interrupt")
}

func TestOpenOnACopySparesTheOriginalsProcesses(t *testing.T) {
	t.Parallel()
	dir, copied := t.TempDir(), t.TempDir()
	p, family := start(t, open(t, dir), "echo $$; exec sleep 1000", 1)
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	open(t, copied)
	assert.True(t, alive(family[0]))
	assert.NoError(t, p.Kill())
}

func TestOpenKillsARecordedProcessOnlyOnProof(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*leader)
		killed bool
	}{
		"the same process": {func(*leader) {}, true},
		"a pid used again": {func(l *leader) { l.Started-- }, false},
		"an earlier boot":  {func(l *leader) { l.Boot = "earlier" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.Command("sleep", "1000")
			cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
			require.NoError(t, cmd.Start())
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			e, err := inspect(cmd.Process.Pid)
			require.NoError(t, err)

			dir := t.TempDir()
			r, err := Open(Config{Dir: dir, Logger: quiet})
			require.NoError(t, err)
			require.NoError(t, r.Close())
			record := leader{Prefix: r.prefix, Boot: r.boot, PID: e.pid, Started: e.started}
			c.change(&record)
			data, err := json.Marshal(record)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(r.recordPath(e.pid), data, 0o600))
			require.NoError(t, os.WriteFile(r.recordPath(0), data[:9], 0o600))

			open(t, dir)
			assert.Equal(t, c.killed, !alive(e))
			assert.NoFileExists(t, r.recordPath(e.pid))
		})
	}
}

func TestKillEndsTheWholeFamily(t *testing.T) {
	t.Parallel()
	// The last of these forks and exits without end, so no listing of it stays true.
	const hopper = `hop() { hop & exit; }; (hop); `
	p, family := start(t, open(t, t.TempDir()), nameOwner+fugitive+"; "+hopper+stubborn+" & "+daemon+" & wait", 4)
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGKILL))
	<-p.Exited()
	assert.EqualError(t, p.Err(), "signal: killed")
	require.NoError(t, p.Kill())
	assert.True(t, p.provedEmpty())
	assert.False(t, slices.ContainsFunc(family, alive))
}

func TestProcessOutlivesTheThreadThatAskedForIt(t *testing.T) {
	t.Parallel()
	r, started := open(t, t.TempDir()), make(chan *Process)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine.
		p, err := r.Start(script("sleep 0.2; exit 7", nil))
		assert.NoError(t, err)
		started <- p
	}()
	p := <-started
	<-p.Exited()
	assert.EqualError(t, p.Err(), "exit status 7")
	assert.NoError(t, p.Kill())
}

func TestOutputInThePipeOutlivesTheReadDeadline(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _, _ = reader.Close(), writer.Close() }()
	require.NoError(t, reader.SetReadDeadline(time.Unix(1, 0)))
	for _, text := range []string{"last line\n", ""} {
		_, err = writer.WriteString(text)
		require.NoError(t, err)
		var copied strings.Builder
		copyOutput(&copied, reader)
		assert.Equal(t, text, copied.String())
	}
}
