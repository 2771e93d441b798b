package brokertest

import (
	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// Agent is a copy of what a [Fake] holds of the model operator.
type Agent struct {
	// Deployment is what was asked for, or nil.
	Deployment *broker.ModelOperator
	Status     broker.ModelOperatorStatus
	// Stored is the configuration in the cloud, and Read the one that the agent
	// read when it started, for as long as it lives. Each is zero if there is none.
	Stored, Read broker.AgentConfig
	// Starts counts every start since the fake was made.
	Starts int
}

// InspectAgent returns what the cloud truly holds, whatever its faults and
// conditions.
func (f *Fake) InspectAgent() Agent {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := &f.agent
	agent := Agent{Status: a.reading().status, Stored: a.stored, Starts: a.starts}
	if a.want != nil {
		agent.Deployment = cloneModelOperator(*a.want)
	}
	if a.process != nil {
		agent.Read = a.process.read
	}
	return agent
}

// The methods below change the cloud behind the provisioner's back. The watch
// hears of it, and Writes does not count it.

// SetAgentStatus gives the agent a status until it next starts. It fails with
// NotFound if there is no agent, or it is stopping.
func (f *Fake) SetAgentStatus(status state.Status) error {
	return f.driftAgent("agent", hasProcess, func(a *modelAgent) {
		a.process.status, a.process.starting = status.Clone(), false
	})
}

// CrashAgent ends the agent with an error status. It stays down until
// [Fake.RestartAgent], or a change to its deployment. It fails with NotFound if
// there is no agent, or it is stopping.
func (f *Fake) CrashAgent() error {
	return f.driftAgent("agent", hasProcess, func(a *modelAgent) {
		a.process = &agentProcess{startedFor: a.process.startedFor, status: state.Status{Value: state.StatusError, Message: "the agent crashed"}}
	})
}

// RestartAgent ends the agent at once, even under SlowStop, and starts one that
// reads what is stored now. It fails with NotFound if there is no deployment.
func (f *Fake) RestartAgent() error {
	return f.driftAgent("agent deployment", hasDeployment, func(a *modelAgent) { a.process = nil })
}

// EditAgent changes the deployment, and the agent follows. It fails with NotFound
// if there is none. The edit must not call the fake.
func (f *Fake) EditAgent(edit func(*broker.ModelOperator)) error {
	return f.driftAgent("agent deployment", hasDeployment, func(a *modelAgent) {
		want := cloneModelOperator(*a.want)
		edit(want)
		a.deploy(cloneModelOperator(*want))
	})
}

// LoseAgent deletes the deployment and keeps the configuration, or fails with
// NotFound.
func (f *Fake) LoseAgent() error {
	return f.driftAgent("agent deployment", hasDeployment, func(a *modelAgent) { a.deploy(nil) })
}

// SetAgentConfig stores any text as the configuration, damaged or not. The agent
// does not notice until it next starts, and runs whatever it reads.
func (f *Fake) SetAgentConfig(data state.Secret) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changeAgent(func(a *modelAgent) { a.store(data) })
}

// LoseAgentConfig deletes the stored configuration, or fails with NotFound. An
// agent that runs goes on.
func (f *Fake) LoseAgentConfig() error {
	return f.driftAgent("agent configuration", hasConfig, func(a *modelAgent) { a.stored = broker.AgentConfig{} })
}

func hasProcess(a *modelAgent) bool    { return a.process != nil && !a.process.stopping }
func hasDeployment(a *modelAgent) bool { return a.want != nil }
func hasConfig(a *modelAgent) bool     { return a.stored.Revision != "" }

func (f *Fake) driftAgent(what string, has func(*modelAgent) bool, change func(*modelAgent)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !has(&f.agent) {
		return errors.NotFoundf("%s", what)
	}
	f.changeAgent(change)
	return nil
}
