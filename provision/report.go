package provision

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
)

// This file stores a pass's status and outputs.

// stopTimeout bounds the write of a pass's result after Kill.
const stopTimeout = 5 * time.Second

// defaultStatus is the Status with which Ensure starts. Since is a sentinel that
// distinguishes it from an active status that the driver has set. It is never stored.
var defaultStatus = state.Status{Value: state.StatusActive, Since: time.Unix(0, 0)}

// outputs are the values that a driver's call returns in its pass.
type outputs[O any] struct {
	ref       state.Ref
	observed  O
	secretEnv map[string]state.Secret
}

// Save reports Status, Observed and SecretEnv now, unless the record has them already. It is
// for progress in a long pass, and for a value that must be stored before a call, such as a
// generated password. Until the driver assigns a Status, Save reports waiting and not active.
func (p *Pass[S, O]) Save(ctx context.Context) error {
	if p.Status.Value != defaultStatus.Value || !p.Status.Since.Equal(defaultStatus.Since) {
		return p.saveStatus(ctx)
	}
	if p.hasCurrentReport() && !p.hasNewOutputs() && (p.Status.Message == "" || p.Status.Message == p.Report.Status.Message) {
		return nil // A resync must not make an active record wait.
	}
	waiting := state.Status{Value: state.StatusWaiting, Message: cmp.Or(p.Status.Message, "provisioning"), Data: p.Status.Data}
	return p.save(ctx, state.Report[O]{Generation: p.Generation, Status: waiting})
}

// saveStatus stores the pass's status and outputs.
func (p *Pass[S, O]) saveStatus(ctx context.Context) error {
	return p.save(ctx, state.Report[O]{Generation: p.Generation, Status: p.Status})
}

// saveOutputs stores the pass's outputs, and keeps the rest of the stored report.
func (p *Pass[S, O]) saveOutputs(ctx context.Context) error { return p.save(ctx, p.Report) }

// save stores report with the pass's outputs, unless the record has it already.
func (p *Pass[S, O]) save(ctx context.Context, report state.Report[O]) error {
	previous := p.Report
	if !report.Status.Equal(previous.Status) {
		report.Status = p.redactStatus(report.Status).Clean()
	}
	if report.Generation == previous.Generation && report.Stale == previous.Stale && report.Status.Equal(previous.Status) && !p.hasNewOutputs() {
		p.memory.unsaved = nil
		return nil
	}
	report.Status, report.Observed, report.SecretEnv = report.Status.Following(previous.Status, time.Now()), p.Observed, maps.Clone(p.SecretEnv)
	request := report
	if p.DecodeError != nil && p.DecodeError.Observed != nil {
		request.Observed, request.KeepObserved = *new(O), true
	}
	if err := p.engine.State.Report(ctx, p.Ref, request); err != nil {
		return provisioner.WrapStateError("reporting", err)
	}
	p.Report, p.memory.unsaved = report, nil
	return nil
}

// hasCurrentReport reports whether the stored status is about the record's generation.
func (p *Pass[S, O]) hasCurrentReport() bool {
	return p.Report.Generation == p.Generation && p.Report.Status.Value != ""
}

func (p *Pass[S, O]) hasNewOutputs() bool {
	return !p.engine.equal(p.Observed, p.Report.Observed) || !maps.Equal(p.SecretEnv, p.Report.SecretEnv)
}

// keepOutputs keeps the outputs for the next pass, after State has failed to store them.
func (p *Pass[S, O]) keepOutputs() {
	if p.memory.unsaved = nil; p.hasNewOutputs() {
		p.memory.unsaved = &outputs[O]{p.Ref, p.Observed, p.SecretEnv}
	}
}

// loadOutputs starts a pass with the latest outputs.
func (p *Pass[S, O]) loadOutputs() {
	if unsaved := p.memory.unsaved; unsaved != nil {
		p.Observed, p.SecretEnv = unsaved.observed, maps.Clone(unsaved.secretEnv)
	} else {
		p.Observed, p.SecretEnv = p.Report.Observed, maps.Clone(p.Report.SecretEnv)
	}
}

// saveOnStop stores the result of a pass that Kill interrupted, since the cloud may never
// return it again. The status is stored only if Ensure succeeded.
func (e *engine[S, O]) saveOnStop(p *Pass[S, O]) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(e.life), stopTimeout)
	defer cancel()
	save := p.saveOutputs
	if p.stage == ensureSucceeded && !p.again {
		save = p.saveStatus
	}
	p.saveOrLog(ctx, save)
}

// flushOutputs stores the outputs that were waiting for a retry when the loop stopped.
func (e *engine[S, O]) flushOutputs() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(e.life), stopTimeout)
	defer cancel()
	for _, kept := range e.memories.records.All() {
		if kept.unsaved == nil {
			continue
		}
		p := e.newPass(kept.unsaved.ref)
		p.memory = *kept
		p.saveOrLog(ctx, func(ctx context.Context) error {
			if found, err := e.read(ctx, p); !found {
				return err
			}
			return p.saveOutputs(ctx)
		})
	}
}

// saveOrLog makes the last attempt to store a result before the provisioner stops.
func (p *Pass[S, O]) saveOrLog(ctx context.Context, save func(context.Context) error) {
	if err := safe.Call(func() error { return save(ctx) }); err != nil {
		p.engine.Logger.WarnContext(ctx, "stopping without storing the result of a pass", "key", p.Ref, "error", p.redactError(err).Error())
	}
	p.memory.unsaved = nil
}
