package modeloperator_test

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// call names a method of State or of the broker.
type call string

const (
	watchModel    call = "WatchModel"
	readModel     call = "ReadModel"
	hold          call = "Hold"
	liftHold      call = "LiftHold"
	checkPassword call = "CheckPassword"
	addPassword   call = "AddPassword"
	keepOnly      call = "KeepOnlyPassword"
	report        call = "Report"
	watchAgent    call = "WatchAgent"
	readConfig    call = "ReadConfig"
	storeConfig   call = "StoreConfig"
	readAgent     call = "ReadAgent"
	ensureAgent   call = "EnsureAgent"
	deleteAgent   call = "DeleteAgent"
)

func (c call) writes() bool {
	switch c {
	case hold, liftHold, addPassword, keepOnly, report, storeConfig, ensureAgent, deleteAgent:
		return true
	default:
		return false
	}
}

// errCrash, from a hook, is the death of the host: no later call has any effect.
var errCrash = errors.New("the host has died")

// tap passes one host's calls through the rig's hook.
type tap struct {
	rig  *rig
	dead atomic.Bool
}

// do makes a call. The hook may keep the effect, and have it after the host's death.
func (t *tap) do(ctx context.Context, c call, effect func(context.Context) error) error {
	t.rig.mu.Lock()
	defer t.rig.mu.Unlock()
	switch {
	case t.dead.Load():
		return errCrash
	case t.rig.hook == nil:
		return effect(ctx)
	}
	err := t.rig.hook(c, func() error { return effect(context.WithoutCancel(ctx)) })
	t.dead.Store(errors.Is(err, errCrash))
	return err
}

func (t *tap) watch(ctx context.Context, c call, watch reconcile.Watch[state.Ref], sink reconcile.Sink[state.Ref]) error {
	if err := t.do(ctx, c, func(context.Context) error { return nil }); err != nil {
		return err
	}
	return watch(ctx, sink)
}

func find[R any](ctx context.Context, t *tap, c call, read func(context.Context) (R, bool, error)) (record R, found bool, _ error) {
	if err := t.do(ctx, c, func(ctx context.Context) (err error) { record, found, err = read(ctx); return err }); err != nil {
		return *new(R), false, err
	}
	return record, found, nil
}

type tappedState struct {
	*tap
	to modeloperator.State
}

func (s tappedState) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.watch(ctx, watchModel, s.to.WatchModelOperator, sink)
}

func (s tappedState) ModelOperator(ctx context.Context) (state.ModelOperator, bool, error) {
	return find(ctx, s.tap, readModel, s.to.ModelOperator)
}

func (s tappedState) HoldModelOperator(ctx context.Context, name state.Hold) error {
	return s.do(ctx, hold, func(ctx context.Context) error { return s.to.HoldModelOperator(ctx, name) })
}

func (s tappedState) LiftModelOperatorHold(ctx context.Context, name state.Hold) error {
	return s.do(ctx, liftHold, func(ctx context.Context) error { return s.to.LiftModelOperatorHold(ctx, name) })
}

func (s tappedState) CheckPassword(ctx context.Context, password state.Secret) (accepted bool, _ error) {
	err := s.do(ctx, checkPassword, func(ctx context.Context) (err error) {
		accepted, err = s.to.CheckPassword(ctx, password)
		return err
	})
	return accepted && err == nil, err
}

func (s tappedState) AddPassword(ctx context.Context, password state.Secret) error {
	return s.do(ctx, addPassword, func(ctx context.Context) error { return s.to.AddPassword(ctx, password) })
}

func (s tappedState) KeepOnlyPassword(ctx context.Context, password state.Secret, revision int64) error {
	return s.do(ctx, keepOnly, func(ctx context.Context) error { return s.to.KeepOnlyPassword(ctx, password, revision) })
}

func (s tappedState) ReportModelOperator(ctx context.Context, seen state.OperatorReport) error {
	return s.do(ctx, report, func(ctx context.Context) error { return s.to.ReportModelOperator(ctx, seen) })
}

type tappedBroker struct {
	*tap
	to modeloperator.Broker
}

func (b tappedBroker) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.watch(ctx, watchAgent, b.to.WatchModelOperator, sink)
}

func (b tappedBroker) AgentConfig(ctx context.Context) (broker.AgentConfig, bool, error) {
	return find(ctx, b.tap, readConfig, b.to.AgentConfig)
}

func (b tappedBroker) StoreAgentConfig(ctx context.Context, config broker.AgentConfig) error {
	return b.do(ctx, storeConfig, func(ctx context.Context) error { return b.to.StoreAgentConfig(ctx, config) })
}

func (b tappedBroker) ModelOperator(ctx context.Context) (broker.ModelOperatorStatus, bool, error) {
	return find(ctx, b.tap, readAgent, b.to.ModelOperator)
}

func (b tappedBroker) EnsureModelOperator(ctx context.Context, want broker.ModelOperator) error {
	return b.do(ctx, ensureAgent, func(ctx context.Context) error { return b.to.EnsureModelOperator(ctx, want) })
}

func (b tappedBroker) DeleteModelOperator(ctx context.Context) (gone bool, _ error) {
	var reply bool // A late effect sets it after the return.
	err := b.do(ctx, deleteAgent, func(ctx context.Context) (err error) {
		reply, err = b.to.DeleteModelOperator(ctx)
		return err
	})
	return err == nil && reply, err
}

// endingState ends its open watch when asked, with no error.
type endingState struct {
	modeloperator.State
	end chan struct{}
}

func (s endingState) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.end:
			cancel()
		case <-ctx.Done():
		}
	}()
	_ = s.State.WatchModelOperator(ctx, sink) // It says only that ctx has ended.
	return nil
}
