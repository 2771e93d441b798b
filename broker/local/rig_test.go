//go:build linux || darwin

package local_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// TestMain lets the test binary be a unit, which answers with its $GREETING.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		fmt.Println(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := os.Stat(r.URL.Query().Get("unless")); err == nil {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, os.Getenv("GREETING"))
		})))
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

func server(t *testing.T, greeting string) state.Spec {
	self, err := os.Executable()
	require.NoError(t, err)
	return state.Spec{Command: []string{self, "serve"}, Env: map[string]string{"GREETING": greeting}, Ports: []state.Port{{Number: 8080}}}
}

func shell(script string) state.Spec { return state.Spec{Command: []string{"sh", "-c", script}} }

// rig is a broker with one application, "web".
type rig struct {
	*local.Broker
	t      *testing.T
	config local.Config
	want   broker.Workload
}

func newRig(t *testing.T, options ...func(*local.Config)) *rig {
	r := &rig{t: t, want: broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: "web"}}, config: local.Config{
		Model: state.Model{Name: "test", UUID: state.NewUID(), ControllerUUID: state.NewUID()},
		Dir:   t.TempDir(), WorkDir: t.TempDir(), MinUptime: 300 * time.Millisecond,
		Backoff: backoff.Policy{Min: 10 * time.Millisecond, Max: 50 * time.Millisecond}, Logger: slog.New(slog.DiscardHandler),
	}}
	for _, option := range options {
		option(&r.config)
	}
	r.start()
	t.Cleanup(func() { assert.NoError(t, worker.Stop(r.Broker)) })
	return r
}

func (r *rig) start() {
	b, err := local.New(r.config)
	require.NoError(r.t, err)
	r.Broker = b
}

func (r *rig) restart() *local.Broker {
	require.NoError(r.t, worker.Stop(r.Broker))
	r.start()
	return r.Broker
}

func (r *rig) ensure(spec state.Spec, scale int, mounts ...state.Mount) {
	r.t.Helper()
	r.want.Generation++
	r.want.Spec, r.want.Scale, r.want.Mounts = spec, scale, mounts
	require.NoError(r.t, r.EnsureWorkload(r.t.Context(), r.want))
}

// beside returns a rig for another application on the same broker.
func (r *rig) beside(name string) *rig {
	other := *r
	other.want = broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: name}}
	return &other
}

func (r *rig) status() broker.WorkloadStatus {
	status, _, err := r.Workload(r.t.Context(), r.want.Application)
	assert.NoError(r.t, err)
	return status
}

func (r *rig) units() []state.Unit { return r.status().Units }

func (r *rig) remove() {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		gone, err := r.DeleteWorkload(r.t.Context(), r.want.Application)
		assert.True(c, gone, err)
	})
}

// someUser has no account.
var someUser = state.User{UID: 60123, GID: 60124}

// admitUsers lets any user reach the test's temporary directories.
func (r *rig) admitUsers() {
	require.NoError(r.t, os.Chmod(filepath.Dir(r.config.WorkDir), 0o755))
	require.NoError(r.t, os.Chmod(r.config.WorkDir, 0o777))
}

// touch makes a file in the units' working directory.
func (r *rig) touch(name string) {
	require.NoError(r.t, os.WriteFile(filepath.Join(r.config.WorkDir, name), nil, 0o600))
}

// holds waits until a file in the units' working directory has a text.
func (r *rig) holds(name, text string) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		data, _ := os.ReadFile(filepath.Join(r.config.WorkDir, name))
		assert.Equal(c, text, string(data))
	})
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 2*time.Minute, 5*time.Millisecond)
}

// running waits until just the wanted units run.
func (r *rig) running() []state.Unit {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		units := r.units()
		assert.Len(c, units, r.want.Scale)
		for _, unit := range units {
			assert.True(c, unit.Current && unit.Status.Value == state.StatusRunning, "%s is %s", unit.ID, unit.Status)
		}
	})
	return r.units()
}

// shows waits until some unit has a status.
func (r *rig) shows(value state.StatusValue, message string) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		var all string
		for _, unit := range r.units() {
			if unit.Status.Value == value {
				all += unit.Status.String()
			}
		}
		assert.NotEmpty(c, all, "units: %v", r.units())
		assert.Contains(c, all, message)
	})
}

// expose opens a free port. Another process may take it first.
func (r *rig) expose() (endpoint state.Endpoint) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		status, err := r.EnsureExposure(r.t.Context(), broker.Exposure{
			Application: r.want.Application, Exposure: state.Exposure{Ports: []state.ExposedPort{{Number: freePort()}}},
		})
		require.NoError(c, err)
		endpoint = status.Endpoints[0]
	})
	return endpoint
}

// file waits for a unit to write a line to a file in its working directory.
func (r *rig) file(name string) (text string) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		data, _ := os.ReadFile(r.config.WorkDir + "/" + name)
		text = string(data)
		assert.Contains(c, text, "\n")
	})
	return text
}

func pid(t *testing.T, unit state.Unit) int {
	n, err := strconv.Atoi(unit.Status.Data["pid"])
	require.NoError(t, err)
	return n
}

func kill(t *testing.T, unit state.Unit) {
	require.NoError(t, syscall.Kill(pid(t, unit), syscall.SIGKILL))
}

func get(ctx context.Context, client *http.Client, endpoint state.Endpoint) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+endpoint.String(), nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func listen(port uint16) (net.Listener, error) {
	return net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
}

var lastPort atomic.Uint32

// freePort stays below the ports that the kernel hands out, and those that other
// packages' tests use, so that one which is free now stays so.
func freePort() uint16 {
	// A child that is forked meanwhile would keep the probe open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for {
		port := uint16(5000 + (uint32(os.Getpid())*397+lastPort.Add(1))%4000)
		if l, err := listen(port); err == nil {
			_ = l.Close()
			return port
		}
	}
}
