package modeloperator

import (
	"context"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

type pass = provision.Pass[state.ModelOperator, address]

// driver keeps the model's agent. No error or status of its has a secret.
type driver struct {
	config  Config
	secrets secrets
}

func (d *driver) SettleTime() time.Duration { return provision.SettleTime(d.config.Broker) }

func (d *driver) Plan(_ context.Context, p *pass) (provision.Action, error) {
	switch {
	case p.Life != state.Alive && p.Held():
		return provision.Delete, nil
	case p.Life != state.Alive:
		return provision.Skip, nil
	case p.Spec.Info == nil:
		p.Status, p.Observed = state.Waiting("waiting for provisioning info"), ""
		return provision.Wait, nil
	}
	// A host's own State may hold anything.
	return provision.Ensure, backoff.Permanent(d.secrets.guard(p.Spec.Info.Validate))
}

func (d *driver) Ensure(ctx context.Context, p *pass) error {
	return d.secrets.guard(func() error {
		agent, configured, err := d.configure(ctx, p)
		if err != nil {
			return err
		}
		if !configured {
			p.Again()
			return nil
		}
		return d.deploy(ctx, p, agent)
	})
}

func (d *driver) deploy(ctx context.Context, p *pass, agent agent) error {
	want := p.Spec
	if err := p.Write(func() error {
		return d.config.Broker.EnsureModelOperator(ctx, broker.ModelOperator{
			Image: want.Info.Image, Pull: want.Info.Pull, Command: slices.Clone(d.config.Command), Port: d.config.Port,
			DataDir: d.config.DataDir, LogDir: d.config.LogDir, ConfigHash: agent.hash,
		})
	}); err != nil {
		return errors.Annotate(err, "deploying agent")
	}
	have, _, err := d.config.Broker.ModelOperator(ctx)
	if err != nil {
		return errors.Annotate(err, "reading agent")
	}

	status := agentStatus(have, agent.hash)
	if status.Value == state.StatusRunning && want.Passwords > 1 {
		// The revision was read before the configuration, so no password that was
		// stored since can be the victim.
		if err := d.config.State.KeepOnlyPassword(ctx, agent.password, want.PasswordRevision); err != nil {
			p.Again()
			return provisioner.WrapStateError("retiring old passwords", err)
		}
	}
	status.Message = d.secrets.scrub(status.Message)
	for key, value := range status.Data {
		status.Data[key] = d.secrets.scrub(value)
	}
	p.Status, p.Observed = status, address(have.Address)
	return nil
}

// agentStatus is running only for an agent that has the given configuration.
func agentStatus(have broker.ModelOperatorStatus, hash string) state.Status {
	switch value := have.Status.Value; {
	case value == "":
		return state.Waiting("waiting for the agent to be made")
	case have.ConfigHash != hash && value != state.StatusError && value != state.StatusBlocked:
		return state.Waiting("starting the agent with its configuration")
	}
	return have.Status.Clone()
}

func (d *driver) Delete(ctx context.Context, p *pass) (gone bool, _ error) {
	err := d.secrets.guard(func() (err error) {
		gone, err = d.config.Broker.DeleteModelOperator(ctx)
		return errors.Annotate(err, "deleting agent")
	})
	if err == nil {
		p.Observed = ""
	}
	return gone, err
}

func (d *driver) Exists(ctx context.Context, _ state.Ref) (found bool, _ error) {
	err := d.secrets.guard(func() (err error) {
		_, found, err = d.config.Broker.ModelOperator(ctx)
		return errors.Annotate(err, "reading agent")
	})
	return found, err
}

func (d *driver) Explain(p *pass, _ error) {
	// The record that was just read may have named a secret for the first time.
	if p.Status.Message = d.secrets.scrub(p.Status.Message); p.Report.Stale {
		p.Observed = ""
	}
}
