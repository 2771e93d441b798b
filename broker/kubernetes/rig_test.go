package kubernetes_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestMain(m *testing.M) {
	// client-go keeps its connections for the life of the process.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("net/http/internal/http2.(*ClientConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

// rig is a broker with the least Role, in a namespace of its own on a real cluster.
type rig struct {
	*kubetest.Cluster
	t      *testing.T
	config kubernetes.Config
	broker *kubernetes.Broker
	store  *store.Store
	// host is set by run.
	host *worker.Supervisor
}

func newRig(t *testing.T, options ...func(*kubernetes.Config)) *rig {
	r := &rig{Cluster: kubetest.New(t), t: t}
	r.config = kubernetes.Config{
		Rest: r.Rest, Model: r.Model, Logger: slog.New(slog.DiscardHandler), DrainDelay: -1,
		// busybox, as process 1, ignores SIGTERM.
		PodTemplate: func(_ state.Ref, pod *corev1.PodTemplateSpec) error {
			pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
			return nil
		},
	}
	for _, option := range options {
		option(&r.config)
	}
	var err error
	r.store, err = store.New(store.Config{Model: r.config.Model})
	require.NoError(t, err)
	r.broker, err = kubernetes.New(r.config)
	require.NoError(t, err)
	t.Cleanup(r.stop)
	return r
}

func (r *rig) stop() {
	if r.host != nil {
		assert.NoError(r.t, worker.Stop(r.host))
	}
	assert.NoError(r.t, worker.Stop(r.broker))
}

// restart stops the provisioners, and replaces the broker with one from r.config.
func (r *rig) restart() *kubernetes.Broker {
	r.stop()
	var err error
	r.broker, err = kubernetes.New(r.config)
	require.NoError(r.t, err)
	return r.broker
}

// neighbour returns a broker for another model in the same namespace.
func (r *rig) neighbour() *kubernetes.Broker {
	config := r.config
	config.Model.UUID = state.NewUID()
	b, err := kubernetes.New(config)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, worker.Stop(b)) })
	return b
}

// run starts the provisioners of applications. A zero resync is the default.
func (r *rig) run(resync time.Duration) {
	const settle = time.Second
	quick, logger, b := backoff.Policy{Min: 100 * time.Millisecond, Max: time.Second}, r.config.Logger, r.broker
	var err error
	r.host, err = worker.NewSupervisor(worker.SupervisorConfig{Logger: logger})
	require.NoError(r.t, err)
	for name, run := range map[string]func(context.Context) error{
		"units": func(ctx context.Context) error {
			return units.Run(ctx, units.Config{State: r.store.Units(), Broker: b, Settle: settle, Resync: resync, Backoff: quick, Logger: logger})
		},
		"storage": func(ctx context.Context) error {
			return storage.Run(ctx, storage.Config{State: r.store.Storage(), Providers: b.Providers(), Settle: settle, Resync: resync, Backoff: quick, Logger: logger})
		},
		"firewall": func(ctx context.Context) error {
			return firewall.Run(ctx, firewall.Config{State: r.store.Firewall(), Broker: b, Settle: settle, Resync: resync, Backoff: quick, Logger: logger})
		},
	} {
		require.NoError(r.t, r.host.Add(worker.Child{Name: name, Run: run}))
	}
}

// server is a spec that answers HTTP with its $GREETING, where pods run.
func server(image, greeting string) *state.Spec {
	return &state.Spec{
		Image: image, Env: map[string]string{"GREETING": greeting}, Ports: []state.Port{{Number: 8080}},
		Command: []string{"sh", "-c", `printf %s "$GREETING" >/tmp/index.html; exec httpd -f -p "$PORT" -h /tmp`},
	}
}

func (r *rig) add(app store.Application) state.Ref {
	r.t.Helper()
	ref, err := r.store.AddApplication(r.t.Context(), app)
	require.NoError(r.t, err)
	return ref
}

func (r *rig) patient() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), kubetest.Patience)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) status(app state.Ref) store.ApplicationStatus {
	status, _, err := r.store.Application(r.t.Context(), app)
	assert.NoError(r.t, err)
	return status
}

func (r *rig) live(app state.Ref, running ...store.Provisioner) store.ApplicationStatus {
	r.t.Helper()
	require.NoError(r.t, r.store.WaitLive(r.patient(), app, running...))
	return r.status(app)
}

// shows waits for an application's summary.
func (r *rig) shows(app state.Ref, value state.StatusValue, message string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		summary := r.status(app).Summary
		assert.Equal(c, value, summary.Value, summary.Message)
		assert.Contains(c, summary.Message, message)
	})
}

func (r *rig) remove(app state.Ref) {
	r.t.Helper()
	require.NoError(r.t, r.store.RemoveApplication(r.t.Context(), app))
	require.NoError(r.t, r.store.WaitRemoved(r.patient(), app))
}
