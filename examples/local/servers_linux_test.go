package main

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
)

// withPrograms returns an ordinary user's host that finds other people's programs,
// or skips the test.
func withPrograms(t *testing.T, programs ...string) *hosttest.Host {
	t.Helper()
	path := pathWith(t, programs...)
	h := example.New(t)
	h.DropRoot()
	h.Env = append(h.Env, "PATH="+path)
	return h
}

// pathWith returns a PATH that has other people's programs, or skips the test.
func pathWith(t *testing.T, programs ...string) string {
	t.Helper()
	path := []string{"/usr/bin", "/bin"}
	for _, program := range programs {
		found, err := exec.LookPath(program)
		for _, dir := range []string{"/usr/sbin", "/usr/lib/postgresql/*/bin"} { // Debian has these off the PATH.
			if more, _ := filepath.Glob(dir + "/" + program); len(more) > 0 {
				found, err = more[0], nil
			}
		}
		if err != nil {
			mounttest.Skip(t, "needs "+program)
		}
		path = append(path, filepath.Dir(found))
	}
	return strings.Join(path, ":")
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

func psql(t *testing.T, at netip.AddrPort, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "psql", append([]string{"-XAtq", "-h", "127.0.0.1", "-p", fmt.Sprint(at.Port()), "-U", "app", "postgres"}, args...)...)
}

// idleClient stays connected, and says nothing more, until the test ends.
func idleClient(t *testing.T, at netip.AddrPort) {
	t.Helper()
	cmd := psql(t, at)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	_, _ = io.WriteString(in, "select 1;\n")
	line, _ := bufio.NewReader(out).ReadString('\n')
	require.Equal(t, "1\n", line)
}

// processesOn lists the processes that work in or under a host's directory. That
// finds a server which has changed its directory, its environment and its title.
func processesOn(h *hosttest.Host, name string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		cwd, _ := os.Readlink(link)
		comm, _ := os.ReadFile(filepath.Join(filepath.Dir(link), "comm"))
		if strings.HasPrefix(cwd+"/", h.Dir+"/") && strings.HasPrefix(string(comm), name) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestRealServersLoseNoDataAndLeakNoProcess(t *testing.T) {
	t.Parallel()
	h := withPrograms(t, "redis-server", "redis-cli", "nginx", "postgres", "psql")
	cache, web, db := hosttest.FreePort(t), hosttest.FreePort(t), hosttest.FreePort(t)
	file, err := os.ReadFile("testdata/servers.yaml")
	require.NoError(t, err)
	// With the default signal PostgreSQL waits for its clients, which is the harder case.
	model := strings.NewReplacer("{port: 16379}", on(cache), "{port: 18081}", on(web), "{port: 15432}", on(db), "signal: INT, ", "").Replace(string(file))
	redis := func(args ...string) string {
		return output(t, exec.CommandContext(t.Context(), "redis-cli", append([]string{"-h", "127.0.0.1", "-p", fmt.Sprint(cache.Port())}, args...)...))
	}
	intact := func(after string) {
		t.Helper()
		// Crash recovery empties an unlogged table, and Redis saves only as it stops.
		assert.Equal(t, "100", output(t, psql(t, db, "-c", "select count(*) from items")), after)
		assert.Equal(t, "kept", redis("get", "key"), after)
		assert.Equal(t, []string{"hello from nginx\n"}, answers(t, web.String()), after)
	}

	h.WriteModel(model)
	running := h.Start()
	running.WaitConverged()
	output(t, psql(t, db, "-c", "create unlogged table items as select generate_series(1, 100)"))
	redis("set", "key", "kept")

	idleClient(t, db)
	running.Apply(strings.ReplaceAll(model, "    ports:", "    secret-env: {EDIT: one}\n    ports:"))
	intact("an edit")

	idleClient(t, db)
	assert.NotContains(t, running.Stop(syscall.SIGINT).Stdout, "was killed")
	assert.Empty(t, processesOn(h, ""))
	running = h.Start()
	running.WaitConverged()
	intact("a restart of the host")

	running.Kill()
	h.Eventually("no process is left", func() bool { return len(processesOn(h, "")) == 0 })
}

func TestRedisInTheBackgroundNeverRunsTwiceOrOutlivesItsHost(t *testing.T) {
	t.Parallel()
	const redis = `redis-server --daemonize yes --bind 127.0.0.1 --port "$PORT" --dir "$STORAGE_DATA" --pidfile "" --logfile log`
	model := func(script string) string {
		return header + "  cache: {command: [sh, -c, '" + script + "'], ports: [6379], storage: {data: {}}}\n"
	}
	h := withPrograms(t, "redis-server")
	h.WriteModel(model("echo start >>starts; exec " + redis))
	running := h.Start()
	running.WaitStatus("it has been started several times", func(s host.Status) bool {
		// For an instant a daemon and the process that forks it are both there.
		daemons := 0
		for _, pid := range processesOn(h, "redis-server") {
			if input, _ := os.Readlink(fmt.Sprint("/proc/", pid, "/fd/1")); input == os.DevNull {
				daemons++
			}
		}
		require.LessOrEqual(t, daemons, 1)
		starts, _ := os.ReadFile(filepath.Join(h.Dir, "starts"))
		return strings.Count(string(starts), "start") >= 5 && s.Applications["cache"].Status == state.StatusError
	})
	assert.Contains(t, running.Status().Applications["cache"].Message, "the program put itself in the background")

	// A wrapper that stays keeps it running, with nothing of the unit about it.
	running.Apply(model(redis + "; exec sleep 1000"))
	require.Len(t, processesOn(h, "redis-server"), 1)
	running.Kill()
	h.Eventually("no process is left", func() bool { return len(processesOn(h, "")) == 0 })

	running = h.Start()
	running.WaitConverged()
	running.Apply("model: shop\napplications: {}\n")
	assert.Empty(t, processesOn(h, "redis-server"))
}

func TestKillAfterTheGraceIsShownEvenAsItsApplicationGoes(t *testing.T) {
	t.Parallel()
	model := func(scale int) string {
		return fmt.Sprintf(header+`  slow: {command: [sh, -c, 'trap "" TERM; sleep 1000'], scale: %d, stop: {grace: 50ms}}`, scale)
	}
	h := example.New(t)
	h.WriteModel(model(2))
	running := h.Start()
	running.WaitConverged()
	assert.Contains(t, running.Apply(model(1)).Applications["slow"].Message, "slow-1 was killed")
	running.Apply("model: shop\napplications: {}\n")
	running.WaitOutput(regexp.MustCompile(`slow-0 was killed.*stop\.grace`))
}
