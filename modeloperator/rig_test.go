package modeloperator_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/workertest"
)

const (
	retry  = pt.Retry
	resync = time.Hour
)

const caCert = brokertest.CACert

// rig is a model with provisioning info.
type rig struct {
	*pt.Rig
	config modeloperator.Config
	info   state.OperatorInfo
	// passwords has that of each configuration, since parsing takes most of the time.
	passwords sync.Map

	// mu is held through each call, so that what is checked after one is its own
	// effect. It guards hook too.
	mu   sync.Mutex
	hook func(c call, effect func() error) error
}

// host is one life of the host process.
type host struct {
	*modeloperator.Provisioner
	tap *tap
}

func inBubble(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: pt.New(t)}
		r.config = modeloperator.Config{
			Model: r.Store.Model(), CACert: caCert,
			Resync: resync, Backoff: pt.Backoff, Logger: pt.Logger,
		}
		r.info = state.OperatorInfo{
			APIAddresses: []string{"10.0.0.1:17070", "10.0.0.2:17070"}, Version: "1.2.3", Image: "agent:1",
			Pull: state.Credentials{Username: "robot", Password: state.NewSecret("pullpassword/\"quotedpart\"\n<secondline>+1")},
		}
		r.setInfo(func(*state.OperatorInfo) {})
		test(r)
	})
}

func subtest(t *testing.T, name string, test func(*rig)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { inBubble(t, test) })
}

func (r *rig) start() host {
	r.T.Helper()
	tap := &tap{rig: r}
	config := r.config
	config.State, config.Broker = tappedState{tap, r.Store.ModelOperator()}, tappedBroker{tap, r.Cloud}
	config.Settle = cmp.Or(config.Settle, -1) // The tap hides the fake's own word.
	p, err := modeloperator.New(config)
	r.Own(p, err)
	return host{p, tap}
}

func (r *rig) stop(h host) { workertest.CleanStop(r.T, h) }

// intercept has hook make the calls to State and the broker, or with nil no one.
func (r *rig) intercept(hook func(c call, effect func() error) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hook = hook
}

var errDown = errors.New("it is down")

// failing makes one kind of call fail, with no effect.
func (r *rig) failing(kind call) {
	markFired := r.State.Track(fmt.Sprint("call ", kind))
	r.intercept(func(c call, effect func() error) error {
		if c == kind {
			markFired()
			return errDown
		}
		return effect()
	})
}

func (r *rig) repair() {
	r.intercept(nil)
	r.Pass(retry)
}

func (r *rig) setInfo(edit func(*state.OperatorInfo)) {
	r.T.Helper()
	edit(&r.info)
	r.Must(r.Store.SetOperatorInfo(r.T.Context(), r.info))
}

func (r *rig) setAddress(address string) {
	r.setInfo(func(info *state.OperatorInfo) { info.APIAddresses = []string{address} })
}

func (r *rig) rotate()      { r.Must(r.Store.RotateOperatorPassword(r.T.Context())) }
func (r *rig) removeModel() { r.Must(r.Store.RemoveModel(r.T.Context())) }
func (r *rig) starts() int  { return r.Cloud.InspectAgent().Starts }

func (r *rig) impose(condition brokertest.Condition) (lift func()) {
	undo := r.Cloud.Impose("", condition)
	return func() { r.Do(undo) }
}

func (r *rig) record() state.ModelOperator {
	r.T.Helper()
	record, found, err := r.Store.ModelOperator().ModelOperator(r.T.Context())
	require.NoError(r.T, err)
	require.True(r.T, found, "the model has gone")
	return record
}

func (r *rig) requireStatus(value state.StatusValue, text string) {
	r.T.Helper()
	r.RequireStatus(r.record().Report.Status, value, text)
}

func (r *rig) stored() agentconf.Config {
	r.T.Helper()
	config, err := agentconf.Parse([]byte(r.storedText()))
	require.NoError(r.T, err)
	return config
}

func (r *rig) storedText() string { return r.Cloud.InspectAgent().Stored.Data.Reveal() }

func (r *rig) storeText(text string) { r.Do(func() { r.Cloud.SetAgentConfig(state.NewSecret(text)) }) }

func (r *rig) editStored(edit func(*agentconf.Config)) {
	r.T.Helper()
	config := r.stored()
	edit(&config)
	data, err := config.Marshal()
	require.NoError(r.T, err)
	r.storeText(string(data))
}

func (r *rig) accepts(password state.Secret) bool {
	accepted, err := r.Store.ModelOperator().CheckPassword(context.Background(), password)
	assert.NoError(r.T, err)
	return accepted
}

// canLogIn reports whether an agent with the configuration would be let in.
func (r *rig) canLogIn(with broker.AgentConfig) bool {
	password, known := r.passwords.Load(with.Data)
	if !known {
		config, _ := agentconf.Parse([]byte(with.Data.Reveal())) // A bad one has no password.
		password = config.Password()
		r.passwords.Store(with.Data, password)
	}
	return r.accepts(password.(state.Secret))
}

// assertNotLockedOut checks the password of the agent that runs, and that of one
// which would start now.
func (r *rig) assertNotLockedOut(when call) {
	agent := r.Cloud.InspectAgent()
	if agent.Read.Revision != "" {
		assert.True(r.T, r.canLogIn(agent.Read), "the agent is locked out after %s", when)
	}
	if agent.Deployment != nil && agent.Stored.Data != agent.Read.Data {
		assert.True(r.T, r.canLogIn(agent.Stored), "an agent that starts after %s is locked out", when)
	}
}

// forbidLockout makes that check after every call.
func (r *rig) forbidLockout() {
	r.intercept(func(c call, effect func() error) error {
		defer r.assertNotLockedOut(c)
		return effect()
	})
}

// requireSettled checks that the agent runs as the record asks, and returns the
// one password that both sides have.
func (r *rig) requireSettled() state.Secret {
	r.T.Helper()
	record, agent, config := r.record(), r.Cloud.InspectAgent(), r.stored()
	r.requireStatus(state.StatusRunning, "")
	require.Equal(r.T, record.Generation, record.Report.Generation)
	require.Equal(r.T, state.StatusRunning, agent.Status.Status.Value)
	require.Equal(r.T, agent.Stored.Data.Reveal(), agent.Read.Data.Reveal(), "the agent must run with what is stored")
	require.Equal(r.T, record.Info.APIAddresses, config.APIAddresses)
	require.Equal(r.T, 1, record.Passwords)
	require.True(r.T, r.accepts(config.Password()), "State must accept the stored password")
	return config.Password()
}

func (r *rig) requireRemoved() {
	r.T.Helper()
	_, found, err := r.Store.ModelOperator().ModelOperator(r.T.Context())
	require.NoError(r.T, err)
	require.False(r.T, found, "the model is still held")
	agent := r.Cloud.InspectAgent()
	require.Equal(r.T, brokertest.Agent{Starts: agent.Starts}, agent)
}
