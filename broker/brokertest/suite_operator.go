package brokertest

import (
	"cmp"
	"context"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/watches"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// ModelOperatorHarness gives [TestModelOperator] a broker on an empty model. Only
// Broker and Agent are required; a case that needs a missing hook is skipped.
type ModelOperatorHarness struct {
	Broker modeloperator.Broker
	// Agent runs on the broker and serves TCP on $PORT. The suite sets ConfigHash.
	Agent broker.ModelOperator

	// Hooks are given the model's Ref, and act on the agent's objects. Of them, the
	// suite uses Patience, Quiet, Model, Writes, Exists, Edit, Delete and Stranger.
	Hooks

	// Running asks the agent for the configuration that it read when it started,
	// and for a mark that differs each time that it starts.
	Running func(context.Context, broker.ModelOperatorStatus) (config, start string, _ error)
	// LoseConfig deletes the stored configuration behind the broker's back.
	LoseConfig func()
	// Restart stops the broker and starts another for the same model.
	Restart func() modeloperator.Broker
	// Neighbour starts a broker for another model in the same cloud.
	Neighbour func() modeloperator.Broker
}

// TestModelOperator checks a modeloperator.Broker. It calls newHarness in each
// subtest, which may call t.Parallel, and deletes its agent before the harness's
// clean-ups run.
func TestModelOperator(t *testing.T, newHarness func(*testing.T) ModelOperatorHarness) {
	for _, c := range operatorCases {
		t.Run(c.name, func(t *testing.T) {
			h := newHarness(t)
			s := &operatorSuite{suite: newSuite(t, h.Hooks), h: h, model: h.Model.Ref()}
			s.events = s.record(s.watchAgent)
			t.Cleanup(s.delete)
			c.check(s)
		})
	}
}

type operatorSuite struct {
	*suite
	h     ModelOperatorHarness
	model state.Ref
}

// watchAgent takes any key for the model's, as the provisioner does.
func (s *operatorSuite) watchAgent(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return watches.ReplaceKeys(s.h.Broker.WatchModelOperator, s.model)(ctx, sink)
}

func (s *operatorSuite) stored() (config broker.AgentConfig, found bool) {
	s.t.Helper()
	config, found, err := s.h.Broker.AgentConfig(s.ctx)
	require.NoError(s.t, err, "AgentConfig")
	return config, found
}

func (s *operatorSuite) tryStore(text, revision string) error {
	return s.h.Broker.StoreAgentConfig(s.ctx, broker.AgentConfig{Data: state.NewSecret(text), Revision: revision})
}

// store replaces the configuration, which the very next read must show.
func (s *operatorSuite) store(text string) (revision string) {
	s.t.Helper()
	before, _ := s.stored()
	require.NoError(s.t, s.tryStore(text, before.Revision), "StoreAgentConfig")
	s.holds(text)
	after, _ := s.stored()
	require.NotContains(s.t, []string{"", before.Revision}, after.Revision)
	return after.Revision
}

func (s *operatorSuite) holds(text string) {
	s.t.Helper()
	config, found := s.stored()
	require.True(s.t, found, "the configuration must be stored")
	require.Equal(s.t, text, config.Data.Reveal())
}

func (s *operatorSuite) ask(ctx context.Context, text string) error {
	want := s.h.Agent
	want.ConfigHash = "hash-of-" + text
	return s.h.Broker.EnsureModelOperator(ctx, want)
}

// await waits until the agent runs for a configuration, and returns the mark of
// its start if the harness can tell.
func (s *operatorSuite) await(text string) (start string) {
	s.t.Helper()
	var have broker.ModelOperatorStatus
	s.follow(s.model, "the agent to run", func(ctx context.Context) (_ string, err error) {
		if err = s.ask(ctx, text); err == nil {
			have, _, err = s.h.Broker.ModelOperator(ctx)
		}
		return lacks(have.Status.Value == state.StatusRunning && have.ConfigHash == "hash-of-"+text, "it is %+v", have), err
	})
	require.NotEmpty(s.t, have.Address)
	if s.h.Running != nil {
		var config string
		s.eventually("the agent to answer", func(ctx context.Context) (err error) {
			if have, _, err = s.h.Broker.ModelOperator(ctx); err == nil {
				config, start, err = s.h.Running(ctx, have)
			}
			return err
		})
		// On its word the old password is refused, so this must hold at once.
		require.Equal(s.t, text, config, "what the agent read")
	}
	return start
}

func (s *operatorSuite) deploy(text string) (start string) {
	s.t.Helper()
	s.store(text)
	return s.await(text)
}

func (s *operatorSuite) delete() {
	s.t.Helper()
	s.eventually("Delete to say gone", func(ctx context.Context) error {
		gone, err := s.h.Broker.DeleteModelOperator(ctx)
		return cmp.Or(err, expect(gone, "the agent is still there"))
	})
}

var operatorCases = []contractCase[*operatorSuite]{
	{"EmptyModelHasNothing", func(s *operatorSuite) {
		_, stored := s.stored()
		_, found, err := s.h.Broker.ModelOperator(s.ctx)
		require.NoError(s.t, err)
		require.False(s.t, stored || found)
		s.writesNothing("deleting nothing", s.delete)
	}},
	{"ConfigIsReplacedOnlyByWhoeverReadIt", func(s *operatorSuite) {
		first := s.store("one")
		require.ErrorIs(s.t, s.tryStore("late", ""), broker.ErrConflict)
		s.store("two\r\n\xff")
		require.NotEqual(s.t, first, s.store("one"), "a revision must never come back")
		require.ErrorIs(s.t, s.tryStore("late", first), broker.ErrConflict)
		s.holds("one")
	}},
	{"LateWriteDoesNotBringADeletedConfigBack", func(s *operatorSuite) {
		revision := s.store("one")
		s.delete()
		require.ErrorIs(s.t, s.tryStore("late", revision), broker.ErrConflict)
		_, found := s.stored()
		require.False(s.t, found)
	}},
	{"ChangedConfigRestartsTheAgent", func(s *operatorSuite) {
		first, second := s.deploy("one"), s.deploy("two")
		require.True(s.t, s.h.Running == nil || first != second, "the agent must start again")
	}},
	{"NothingElseRestartsTheAgent", func(s *operatorSuite) {
		start := s.deploy("one")
		s.store("two")
		s.awaitQuiescence(s.model)
		s.writesNothing("asking for the same agent", func() {
			s.steadily("asking again", func(ctx context.Context) error { return s.ask(ctx, "one") })
		})
		require.Equal(s.t, start, s.await("one"))
	}},
	{"DeleteTakesTheAgentAndItsConfig", func(s *operatorSuite) {
		s.deploy("one")
		s.delete()
		_, stored := s.stored()
		require.False(s.t, stored)
		require.False(s.t, s.Exists != nil && s.Exists(s.model), "Delete said gone too soon")
		s.follow(s.model, "an up-to-date read", func(ctx context.Context) (string, error) {
			_, found, err := s.h.Broker.ModelOperator(ctx)
			return lacks(!found, "it is still found"), err
		})
	}},
	{"DeletedAgentIsPutBack", func(s *operatorSuite) {
		s.need(s.Delete != nil, "Delete")
		s.deploy("one")
		s.named(s.model, "the agent was deleted", func() { s.Delete(s.model) })
		s.await("one")
	}},
	{"EditedAgentIsPutBack", func(s *operatorSuite) {
		s.need(s.Edit != nil, "Edit")
		s.deploy("one")
		var undone func() bool
		s.named(s.model, "the agent was edited", func() { undone = s.Edit(s.model) })
		s.await("one")
		require.True(s.t, undone())
	}},
	{"LostConfigIsNoticed", func(s *operatorSuite) {
		s.need(s.h.LoseConfig != nil, "LoseConfig")
		s.deploy("one")
		s.named(s.model, "the configuration was deleted", s.h.LoseConfig)
		_, found := s.stored()
		require.False(s.t, found)
		s.deploy("two")
	}},
	{"ForeignObjectIsLeftAlone", func(s *operatorSuite) {
		s.need(s.Stranger != nil, "Stranger")
		untouched := s.Stranger(s.model)
		s.store("one")
		s.fails(errors.AlreadyExists, func(ctx context.Context) error { return s.ask(ctx, "one") })
		s.delete()
		require.True(s.t, untouched())
	}},
	{"RestartedBrokerKeepsTheConfig", func(s *operatorSuite) {
		s.need(s.h.Restart != nil, "Restart")
		s.deploy("one")
		s.events.stop()
		s.h.Broker = s.h.Restart()
		s.events = s.record(s.watchAgent)
		s.holds("one")
		s.await("one")
	}},
	{"AnotherModelsAgentIsLeftAlone", func(s *operatorSuite) {
		s.need(s.h.Neighbour != nil, "Neighbour")
		start, neighbour := s.deploy("one"), s.h.Neighbour()
		_, found, _ := neighbour.AgentConfig(s.ctx)
		require.False(s.t, found)
		gone, err := neighbour.DeleteModelOperator(s.ctx)
		require.NoError(s.t, err)
		require.True(s.t, gone)
		s.holds("one")
		require.Equal(s.t, start, s.await("one"))
	}},
}
