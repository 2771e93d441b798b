//go:build linux || darwin

package local

import (
	"context"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/logfile"
	"github.com/chandler-go/chandler/state"
)

const agentName = "model-operator"

// agent is the model operator's process. The broker's mutex guards it.
type agent struct {
	// want is nil if no agent is wanted.
	want *broker.ModelOperator
	// unit stays set while it stops, so that two agents never overlap. It was
	// started for startedFor.
	unit       *unit
	startedFor *broker.ModelOperator
}

// ModelOperator describes the agent's process.
func (b *Broker) ModelOperator(ctx context.Context) (status broker.ModelOperatorStatus, found bool, _ error) {
	if err := b.enter(ctx); err != nil {
		return status, false, err
	}
	defer b.mu.Unlock()
	if b.agent.unit == nil {
		return status, false, nil
	}
	described := b.agent.unit.describe()
	status.Status = described.Status
	if !b.agent.unit.retired {
		status.ConfigHash = b.agent.startedFor.ConfigHash
	}
	if len(described.Ports) > 0 {
		status.Address = netip.AddrPortFrom(loopback, described.Ports[0].Number).String()
	}
	return status, true, nil
}

// EnsureModelOperator runs the agent as it does a unit, on a private port. An
// agent with no command is NotSupported. Its data directory is Dir, and its output
// goes to Dir/logs/model-operator.log, whatever DataDir and LogDir say.
func (b *Broker) EnsureModelOperator(ctx context.Context, want broker.ModelOperator) error {
	if len(want.Command) == 0 {
		return kindErrorf(errors.NotSupported, "model operator: must have a command, since the local broker runs no images")
	}
	if err := agentSpec(&want).Validate(); err != nil {
		return errors.Annotate(err, "model operator")
	}
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	if want.Command = slices.Clone(want.Command); !reflect.DeepEqual(b.agent.want, &want) {
		b.agent.want = &want
		b.tendAgent()
	}
	return nil
}

func agentSpec(want *broker.ModelOperator) state.Spec {
	return state.Spec{Command: want.Command, Ports: []state.Port{{Number: want.Port}}}
}

// DeleteModelOperator stops the agent, and then removes its configuration.
func (b *Broker) DeleteModelOperator(ctx context.Context) (gone bool, _ error) {
	if err := b.enter(ctx); err != nil {
		return false, err
	}
	if b.agent.want != nil {
		b.agent.want = nil
		b.tendAgent()
	}
	running := b.agent.unit != nil
	b.mu.Unlock()
	if running {
		return false, nil
	}
	err := b.removeAgentConfig()
	return err == nil, err
}

// tendAgent takes the next step towards the agent that is wanted.
func (b *Broker) tendAgent() {
	a := &b.agent
	if a.unit != nil && a.unit.gone {
		a.unit = nil
	}
	switch {
	case a.unit != nil && (b.isDying() || a.startedFor != a.want):
		a.unit.retire()
	case a.unit == nil && !b.isDying() && a.want != nil:
		a.startedFor = a.want
		a.unit = b.startUnit(unitConfig{
			name: agentName, ordinal: state.NoOrdinal, template: newTemplate(agentSpec(a.want)),
			log:     &unitLog{File: logfile.New(filepath.Join(b.config.Dir, "logs", agentName+".log"), int64(b.config.MaxLogSize))},
			env:     []string{broker.AgentConfVariable + "=" + b.agentConfigPath()},
			changed: b.tendAgent,
		})
	}
	b.agentEvents.Changed(b.config.Model.Ref())
}
