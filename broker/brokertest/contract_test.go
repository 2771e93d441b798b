package brokertest_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var client = netip.MustParseAddr("10.1.2.3")

func spec() state.Spec {
	return state.Spec{Command: []string{"serve"}, Ports: []state.Port{{Number: 8080}}}
}

func hooks(fake *brokertest.Fake) brokertest.Hooks {
	return brokertest.Hooks{
		Quiet:  10 * time.Millisecond,
		Writes: fake.Writes,
		Reach: func(_ context.Context, to state.Endpoint) error {
			if !fake.Reachable(client, to) {
				return errors.New("no answer")
			}
			return nil
		},
	}
}

func unitsHarness(t *testing.T, fake *brokertest.Fake) brokertest.UnitsHarness {
	fake.FailSpecs(func(spec state.Spec) bool { return !spec.Job && slices.Equal(spec.Command, []string{"false"}) })
	h := brokertest.UnitsHarness{
		Broker: &crashing{Fake: fake}, Spec: spec(), Hooks: hooks(fake),
		Crashing:   &state.Spec{Command: []string{"false"}},
		Succeeding: &state.Spec{Command: []string{"true"}},
		Operator:   &state.OperatorSpec{Command: []string{"operate"}},
		OperatorToken: func(app state.Ref) string {
			return fake.Inspect(app.Name).Workload.Spec.Operator.SecretEnv["CONTRACT_TOKEN"].Reveal()
		},
		Storage: state.StorageSpec{Provider: "any", Size: state.MiB},
		Mount: func(app state.Ref, ordinal int, storage string) state.Mount {
			id := state.ProviderID(fmt.Sprint(app.UID, storage, ordinal))
			return state.Mount{Ordinal: ordinal, Storage: storage, Filesystem: state.StorageInfo{ProviderID: id}}
		},
		Kill: func(app state.Ref, unit state.Unit) {
			units := fake.Inspect(app.Name).Status.Units
			i := slices.IndexFunc(units, func(u state.Unit) bool { return u.UID == unit.UID })
			require.NoError(t, fake.ReplaceUnit(app.Name, units[i].Ordinal))
		},
		Unchangeable: func(app state.Ref) state.Spec {
			fake.Impose(app.Name, brokertest.FixedSpec)
			return state.Spec{Command: []string{"other"}}
		},
		Suspends:   true,
		UsesStable: true,
		Starve:     func(app state.Ref) func() { return fake.Impose(app.Name, brokertest.NoQuota) },
		Restart:    func() units.Broker { return fake },
		Neighbour:  func() units.Broker { return brokertest.NewFake() },
	}
	h.Exists = func(app state.Ref) bool {
		w := fake.Inspect(app.Name).Workload
		return w != nil && w.Application == app
	}
	h.Edit = func(app state.Ref) func() bool {
		require.NoError(t, fake.EditWorkload(app.Name, func(w *broker.Workload) { w.Spec.Image = "edited" }))
		return func() bool { return fake.Inspect(app.Name).Workload.Spec.Image == "" }
	}
	h.Delete = func(app state.Ref) { require.NoError(t, fake.LoseWorkload(app.Name)) }
	h.Stranger = func(app state.Ref) func() bool {
		fake.Impose(app.Name, brokertest.ForeignWorkload)
		return func() bool { return fake.Inspect(app.Name).Workload == nil }
	}
	return h
}

// crashing is a fake on which a job with the command "false" fails.
type crashing struct {
	*brokertest.Fake
	mend func()
}

func (c *crashing) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	fails := slices.Equal(w.Spec.Command, []string{"false"})
	if w.Spec.Job && fails && c.mend == nil {
		c.mend = c.Impose(w.Application.Name, brokertest.FailingJob)
	} else if w.Spec.Job && !fails && c.mend != nil {
		defer c.mend()
	}
	if err := c.Fake.EnsureWorkload(ctx, w); err != nil || !fails || !w.Spec.Job {
		return err
	}
	return c.SetUnitStatus(w.Application.Name, 0, state.Status{Value: state.StatusError, Message: "exit status 1"})
}

func firewallHarness(t *testing.T, fake *brokertest.Fake) brokertest.FirewallHarness {
	fake.Impose("", brokertest.OnlyTCP)
	port := uint16(20000)
	h := brokertest.FirewallHarness{
		Broker: fake, Units: fake, Spec: spec(), Hooks: hooks(fake),
		FreePort:    func() uint16 { port++; return port },
		TakePort:    func(port uint16) func() { return fake.TakePort(state.Port{Number: port}) },
		Source:      netip.MustParsePrefix("10.0.0.0/8"),
		Unsupported: state.SCTP,
		Annotations: func(app state.Ref) map[string]string { return fake.Inspect(app.Name).Exposure.Annotations },
		Restart:     func() (firewall.Broker, units.Broker) { return fake, fake },
		Neighbour:   func() firewall.Broker { return brokertest.NewFake() },
	}
	h.Exists = func(app state.Ref) bool {
		e := fake.Inspect(app.Name).Exposure
		return e != nil && e.Application == app
	}
	h.Edit = func(app state.Ref) func() bool {
		require.NoError(t, fake.EditExposure(app.Name, func(e *state.Exposure) { e.Ports[0].Number = 1 }))
		return func() bool { return fake.Inspect(app.Name).Exposure.Ports[0].Number != 1 }
	}
	h.Delete = func(app state.Ref) { require.NoError(t, fake.LoseExposure(app.Name)) }
	h.Annotate = func(app state.Ref) func() bool {
		require.NoError(t, fake.AnnotateExposure(app.Name, "theirs", "1"))
		return func() bool { return h.Annotations(app)["theirs"] == "1" }
	}
	h.Stranger = func(app state.Ref) func() bool {
		fake.Impose(app.Name, brokertest.ForeignExposure)
		return func() bool { return fake.Inspect(app.Name).Exposure == nil }
	}
	return h
}

func TestFakeKeepsTheUnitsContract(t *testing.T) {
	t.Parallel()
	wrappertest.RequireSameSkips(t, brokertest.TestUnits, wrappertest.TestUnits, func(t *testing.T) brokertest.UnitsHarness {
		return unitsHarness(t, brokertest.NewFake())
	})
}

func TestFakeKeepsTheFirewallContract(t *testing.T) {
	t.Parallel()
	wrappertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
		return firewallHarness(t, brokertest.NewFake())
	})
}

func TestFirewallSuiteAllowsABrokerThatRefusesRestrictions(t *testing.T) {
	t.Parallel()
	brokertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
		fake := brokertest.NewFake()
		fake.Impose("", brokertest.NoSources)
		fake.Impose("", brokertest.NoHostnames)
		return firewallHarness(t, fake)
	})
}

func TestSuitesNeedNoHooks(t *testing.T) {
	t.Parallel()
	quick := brokertest.Hooks{Quiet: time.Millisecond}
	brokertest.TestUnits(t, func(*testing.T) brokertest.UnitsHarness {
		return brokertest.UnitsHarness{Broker: brokertest.NewFake(), Spec: spec(), Hooks: quick}
	})
	brokertest.TestFirewall(t, func(*testing.T) brokertest.FirewallHarness {
		fake := brokertest.NewFake()
		return brokertest.FirewallHarness{Broker: fake, Units: fake, Spec: spec(), Hooks: quick}
	})
}

func TestSuitesAllowASlowCloudWithCachedReads(t *testing.T) {
	t.Parallel()
	brokertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
		fake := brokertest.NewFake()
		h := unitsHarness(t, fake)
		h.Broker = &slowCloud{crashing: &crashing{Fake: fake}}
		return h
	})
	brokertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
		fake := brokertest.NewFake()
		h, slow := firewallHarness(t, fake), &slowCloud{crashing: &crashing{Fake: fake}}
		h.Broker, h.Units = slow, slow
		return h
	})
}

// slowCloud acts on a write, and shows it to reads, only when it is next read.
// That read is still stale, and the watch then names the key. Units without
// storage have no ordinal, and IDs that say nothing.
type slowCloud struct {
	*crashing
	mu    sync.Mutex
	lifts []func()
}

func (c *slowCloud) slow(app state.Ref, conditions ...brokertest.Condition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, condition := range conditions {
		c.lifts = append(c.lifts, c.Impose(app.Name, condition))
	}
}

func (c *slowCloud) catchUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, lift := range c.lifts {
		lift()
	}
	c.lifts = nil
}

func (c *slowCloud) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	c.catchUp()
	c.slow(w.Application, brokertest.SlowStart, brokertest.SlowStop, brokertest.StaleReads)
	return c.crashing.EnsureWorkload(ctx, w)
}

func (c *slowCloud) Workload(ctx context.Context, app state.Ref) (broker.WorkloadStatus, bool, error) {
	defer c.catchUp()
	status, found, err := c.Fake.Workload(ctx, app)
	for i, u := range status.Units {
		if len(u.Filesystems) == 0 {
			status.Units[i].ID, status.Units[i].Ordinal = "pod-"+string(u.UID), state.NoOrdinal
		}
	}
	slices.Reverse(status.Units)
	return status, found, err
}

func (c *slowCloud) DeleteWorkload(ctx context.Context, app state.Ref) (bool, error) {
	defer c.catchUp()
	c.slow(app, brokertest.SlowStop)
	return c.Fake.DeleteWorkload(ctx, app)
}

func (c *slowCloud) EnsureExposure(ctx context.Context, e broker.Exposure) (broker.ExposureStatus, error) {
	c.slow(e.Application, brokertest.StaleReads)
	return c.Fake.EnsureExposure(ctx, e)
}

func (c *slowCloud) Exposed(ctx context.Context, app state.Ref) (bool, error) {
	defer c.catchUp()
	return c.Fake.Exposed(ctx, app)
}

func (c *slowCloud) DeleteExposure(ctx context.Context, app state.Ref) (bool, error) {
	defer c.catchUp()
	c.slow(app, brokertest.SlowClose)
	return c.Fake.DeleteExposure(ctx, app)
}
