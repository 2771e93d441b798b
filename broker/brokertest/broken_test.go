package brokertest_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// flaw is one way for a broker to break its contract.
type flaw string

const (
	deafWatch      flaw = "deaf watch"
	neverRemoved   flaw = "never says Removed"
	goneTooSoon    flaw = "gone too soon"
	keyedByName    flaw = "keyed by name"
	alwaysRestarts flaw = "always restarts"
	ignoresMounts  flaw = "ignores mounts"
	ignoresSources flaw = "ignores sources"
	keepsOldPorts  flaw = "keeps old ports"

	flawVariable = "BROKERTEST_FLAW"
)

// A failing suite fails its test, so each runs in a process of its own.
func TestSuitesCatchABrokenBroker(t *testing.T) {
	if f := flaw(os.Getenv(flawVariable)); f != "" {
		runBroken(t, f)
		return
	}
	t.Parallel()
	for f, caught := range map[flaw]struct{ by, saying string }{
		deafWatch:      {"units/EditIsNamedAndUndone", "the watch did not name"},
		neverRemoved:   {"units/WatchNamesWhatComesAndForgetsWhatGoes", "to say Removed"},
		goneTooSoon:    {"units/DeleteRightAfterEnsureSaysGoneOnlyOnProof", "objects are left"},
		keyedByName:    {"units/SuccessorWaitsAndInheritsNothing", "must spare another of the same name"},
		alwaysRestarts: {"units/NewGenerationAloneRestartsNothing", "the units must stay"},
		ignoresMounts:  {"units/UnitStartsOnlyWithAllItsMounts", "no unit may start"},
		ignoresSources: {"firewall/SourcesAreEnforcedOrRefusedOnPorts", "answers to stop"},
		keepsOldPorts:  {"firewall/ChangeOfPortsClosesTheOld", "want only the ports"},
	} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name()+"/"+caught.by)
		cmd.Env = append(os.Environ(), flawVariable+"="+string(f))
		output, err := cmd.CombinedOutput()
		require.Error(t, err, f)
		require.Contains(t, string(output), caught.saying, f)
	}
}

func runBroken(t *testing.T, f flaw) {
	const patience = 500 * time.Millisecond
	t.Run("units", func(t *testing.T) {
		brokertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
			fake := brokertest.NewFake()
			h := unitsHarness(t, fake)
			h.Broker, h.Patience = broken{fake, f}, patience
			return h
		})
	})
	t.Run("firewall", func(t *testing.T) {
		brokertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
			fake := brokertest.NewFake()
			h := firewallHarness(t, fake)
			h.Broker, h.Patience = broken{fake, f}, patience
			return h
		})
	})
}

type broken struct {
	*brokertest.Fake
	flaw flaw
}

func (b broken) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	funcs := reconcile.SinkFuncs[state.Ref]{Listed: sink.Listed, Synced: sink.Synced, Changed: sink.Changed, Removed: sink.Removed}
	switch b.flaw {
	case deafWatch:
		funcs.Changed = nil
	case neverRemoved:
		funcs.Removed = sink.Changed
	}
	return b.Fake.WatchWorkloads(ctx, reconcile.NewSink(funcs))
}

func (b broken) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	switch b.flaw {
	case alwaysRestarts:
		_ = b.ReplaceUnit(w.Application.Name, 0) // There is none at first.
	case ignoresMounts:
		w.Spec.Storage = nil
	}
	return b.Fake.EnsureWorkload(ctx, w)
}

func (b broken) DeleteWorkload(ctx context.Context, app state.Ref) (bool, error) {
	switch w := b.Inspect(app.Name).Workload; {
	case b.flaw == goneTooSoon:
		return true, nil
	case b.flaw == keyedByName && w != nil:
		app = w.Application
	}
	return b.Fake.DeleteWorkload(ctx, app)
}

func (b broken) EnsureExposure(ctx context.Context, e broker.Exposure) (broker.ExposureStatus, error) {
	switch old := b.Inspect(e.Application.Name).Exposure; {
	case b.flaw == ignoresSources:
		e.Sources = nil
	case b.flaw == keepsOldPorts && old != nil && !slices.Contains(e.Ports, old.Ports[0]):
		e.Ports = append(old.Ports[:1], e.Ports...)
	}
	return b.Fake.EnsureExposure(ctx, e)
}
