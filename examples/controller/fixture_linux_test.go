package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/mounttest"
)

var (
	controllerProgram hosttest.Program
	agentProgram      = hosttest.Program{Package: "./agent"}
)

func TestMain(m *testing.M) {
	defer agentProgram.Remove()
	controllerProgram.Main(m)
}

const waitTimeout = 3 * time.Minute

func waitUntil(t *testing.T, description string, isDone func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !isDone(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timeout while waiting until %s", description)
	}
}

// namespace is a network namespace, by the ID of a process in it. Zero is the test's own.
type namespace int

// newNamespace returns one that has no name, and so disappears with its processes.
func newNamespace(t *testing.T) namespace {
	for _, program := range []string{"ip", "nsenter"} {
		if _, err := exec.LookPath(program); err != nil {
			mounttest.Skip(t, err.Error())
		}
	}
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	input, err := holder.StdinPipe()
	require.NoError(t, err)
	if err := holder.Start(); err != nil {
		mounttest.Skip(t, "needs a network namespace: "+err.Error())
	}
	t.Cleanup(func() {
		assert.NoError(t, input.Close())
		assert.NoError(t, holder.Wait())
	})
	return namespace(holder.Process.Pid)
}

func (n namespace) newCommand(arguments ...string) *exec.Cmd {
	if n != 0 {
		arguments = append([]string{"nsenter", "--net", "--target", strconv.Itoa(int(n))}, arguments...)
	}
	return exec.Command(arguments[0], arguments[1:]...)
}

func (n namespace) runIP(t *testing.T, format string, values ...any) {
	t.Helper()
	require.NotZero(t, n)
	output, err := n.newCommand(strings.Fields("ip " + fmt.Sprintf(format, values...))...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// process is one run of the controller or an agent.
type process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

func (n namespace) startProcess(t *testing.T, arguments ...string) *process {
	p := &process{cmd: n.newCommand(arguments...), logPath: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	output, err := os.Create(p.logPath)
	require.NoError(t, err)
	defer func() { assert.NoError(t, output.Close()) }()
	p.cmd.Stderr, p.cmd.Env = output, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // ProcessState has the result.
	}()
	t.Cleanup(func() {
		p.kill()
		assert.NotContains(t, p.readLog(), "DATA RACE")
		if t.Failed() {
			t.Logf("%q printed:\n%s", arguments, p.readLog())
		}
	})
	return p
}

func (p *process) readLog() string {
	content, _ := os.ReadFile(p.logPath) // The file was created before the process.
	return string(content)
}

// kill is kill -9.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have exited.
	<-p.exited
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) waitForExit(t *testing.T) (code int) {
	t.Helper()
	waitUntil(t, "the process exits", p.hasExited)
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) waitForLog(t *testing.T, text string) {
	t.Helper()
	waitUntil(t, "the log has "+text, func() bool { return strings.Contains(p.readLog(), text) })
}

// newShortDirectory returns a directory whose path leaves space for a Unix socket's name.
func newShortDirectory(t *testing.T) string {
	directory, err := os.MkdirTemp("", "controller") //nolint:usetesting // The path of t.TempDir is too long.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(directory)) })
	return directory
}

// replica is one controller, and a client of its admin API.
type replica struct {
	*process
	t         *testing.T
	namespace namespace
	directory string
	flags     []string
}

func (r *replica) start() {
	r.process = r.namespace.startProcess(r.t, append([]string{controllerProgram.Path(r.t), "-dir", r.directory}, r.flags...)...)
	waitUntil(r.t, "the controller answers", func() bool {
		require.False(r.t, r.hasExited(), "the controller has exited")
		status, _ := r.send("GET", "/models")
		return status == http.StatusOK
	})
}

// send returns the status 0 if there is no response.
func (r *replica) send(method, path string) (status int, body string) {
	client := http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(r.directory, "admin.sock"))
	}}}
	request, err := http.NewRequestWithContext(r.t.Context(), method, "http://admin"+path, nil)
	require.NoError(r.t, err)
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	return response.StatusCode, string(content)
}

// call repeats a request while the database is unavailable, as it is briefly after a replica is killed.
func (r *replica) call(method, path string) (body string) {
	r.t.Helper()
	status := 0
	waitUntil(r.t, method+" "+path+" is answered", func() bool {
		status, body = r.send(method, path)
		return status != http.StatusServiceUnavailable
	})
	require.Equal(r.t, http.StatusOK, status, "%s %s: %s", method, path, body)
	return body
}

// enroll returns the path of a new agent.conf, in the machine's directory.
func (r *replica) enroll(model string, machine int, directory string) string {
	confPath := filepath.Join(directory, "agent.conf")
	conf := r.call("POST", fmt.Sprintf("/models/%s/machines/%d?dir=%s", model, machine, url.QueryEscape(directory)))
	require.NoError(r.t, os.WriteFile(confPath, []byte(conf), 0o600))
	return confPath
}

// waitForStatus returns the last field of the storage's line, which is the path of an attached one.
func (r *replica) waitForStatus(model, name, status string) (lastField string) {
	r.t.Helper()
	waitUntil(r.t, name+" is "+status, func() bool {
		for line := range strings.Lines(r.call("GET", "/models/"+model)) {
			if fields := strings.Fields(line); fields[0] == name {
				lastField = fields[len(fields)-1]
				return strings.TrimSuffix(fields[2], ":") == status
			}
		}
		return status == "absent"
	})
	return lastField
}

// forwardDatabase returns a URL that works in every network namespace, through a Unix socket.
func forwardDatabase(t *testing.T, databaseURL string) string {
	database, err := url.Parse(databaseURL)
	require.NoError(t, err)
	address, directory := database.Host, newShortDirectory(t)
	listener, err := net.Listen("unix", filepath.Join(directory, ".s.PGSQL.5432"))
	require.NoError(t, err)
	var forwarders sync.WaitGroup
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		forwarders.Wait()
	})
	forward := func(from, to net.Conn) {
		_, _ = io.Copy(to, from) // Either end may be killed.
		_ = to.Close()
	}
	forwarders.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", address)
			if !assert.NoError(t, err) {
				return
			}
			forwarders.Go(func() { forward(client, server) })
			forwarders.Go(func() { forward(server, client) })
		}
	})
	query := database.Query()
	query.Set("host", directory)
	query.Set("port", "5432")
	database.Host, database.RawQuery = "", query.Encode()
	return database.String()
}
