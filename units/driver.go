package units

import (
	"cmp"
	"context"
	stderrors "errors"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/features"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

type pass = provision.Pass[state.Workload, observed]

// driver keeps one application's workload.
type driver struct {
	broker Broker
	// Each optional interface is nil if the broker lacks it.
	supporter broker.Supporter
	cleaner   StorageCleaner
}

func newDriver(b Broker) driver {
	d := driver{broker: b}
	d.supporter, _ = broker.As[broker.Supporter](b)
	d.cleaner, _ = broker.As[StorageCleaner](b)
	return d
}

func (d driver) SettleTime() time.Duration { return provision.SettleTime(d.broker) }

func request(p *pass) broker.Workload {
	return broker.Workload{
		Application: p.Ref, Generation: p.Generation, Spec: *p.Spec.Spec, Scale: p.Spec.Scale, Mounts: p.Spec.Mounts,
		Suspended: p.Spec.Suspended, Needs: p.Spec.Needs, Run: runOf(p.Spec), Succeeded: succeeded(p),
		Revision: p.Spec.Revision, Stable: p.Spec.Stable, Halt: selectHalt(p.Spec, p.Observed.Halt),
	}
}

// selectHalt returns halt if it is about the current revision of w, and otherwise zero.
func selectHalt(w state.Workload, halt state.Halt) state.Halt {
	if w.Revision == 0 || halt.Revision != w.Revision {
		return state.Halt{}
	}
	return halt
}

// runOf returns zero for anything but a job.
func runOf(w state.Workload) state.Generation {
	if w.Spec == nil || !w.Spec.Job {
		return 0
	}
	return cmp.Or(w.Run, w.Generation)
}

func succeeded(p *pass) bool { return isCurrentRun(p.Spec, p.Observed.Succeeded) }

// isCurrentRun reports whether w is a job, and run is the one that it asks for.
func isCurrentRun(w state.Workload, run state.Generation) bool { return run > 0 && run == runOf(w) }

func (d driver) Plan(ctx context.Context, p *pass) (provision.Action, error) {
	switch {
	case p.Held() && len(p.Spec.StopAfter) > 0:
		return d.awaitDependants(ctx, p)
	case p.Life != state.Alive && p.Held():
		return provision.Delete, nil
	case p.Life != state.Alive:
		return provision.Skip, nil
	case p.Spec.Spec == nil:
		p.Status, p.Observed = state.Waiting("waiting for a spec"), p.Observed.unlessStale()
		return provision.Wait, nil
	}
	// A host's own State may hold anything.
	if err := request(p).Validate(); err != nil {
		return provision.Skip, backoff.Permanent(err)
	}
	if left, err := d.leftAlone(ctx, p); left || err != nil {
		return provision.Wait, err
	}
	if len(p.Spec.StartAfter) > 0 && p.Spec.Scale > 0 && d.checkFeatures(p) == nil {
		return d.awaitNeeds(ctx, p)
	}
	return provision.Ensure, nil
}

func (d driver) checkFeatures(p *pass) error {
	return features.Check(d.supporter, *p.Spec.Spec)
}

func (d driver) Ensure(ctx context.Context, p *pass) error {
	settling := p.Settling()
	failure := errors.Annotate(p.Write(func() error {
		if err := d.checkFeatures(p); err != nil {
			return err
		}
		return d.broker.EnsureWorkload(ctx, request(p))
	}), "ensuring workload")
	if p.Spec.Stable != nil && provision.Refused(failure) {
		// The refusal may be of the scale, and so hold for the stable revision too.
		if err := d.restoreStable(ctx, p); err != nil && !provision.Refused(err) {
			return err
		}
	}
	if ctx.Err() != nil {
		return cmp.Or(failure, ctx.Err())
	}

	// Units that run are still reported while a change to them fails.
	have, _, err := d.find(ctx, p)
	if err != nil {
		return stderrors.Join(failure, err)
	}
	observe(p, have)
	if settling > 0 {
		keepApplied(p)
	}
	return failure
}

// keepApplied is for while an earlier call may still land. State detaches storage once
// Applied is current, and that call could start a unit on it, so Applied is not raised.
// It may be lowered, or it would speak for the units of a read that lags.
func keepApplied(p *pass) { p.Observed.Applied = min(p.Observed.Applied, p.Report.Observed.Applied) }

func (d driver) find(ctx context.Context, p *pass) (_ broker.WorkloadStatus, found bool, _ error) {
	have, found, err := d.broker.Workload(ctx, p.Ref)
	return have, found, errors.Annotate(err, "reading workload")
}

func (d driver) Delete(ctx context.Context, p *pass) (gone bool, err error) {
	settled := p.Settling() == 0
	gone, err = d.broker.DeleteWorkload(ctx, p.Ref)
	if d.cleaner != nil && gone && err == nil {
		gone, err = d.cleaner.CleanUpStorage(ctx, p.Ref, cmp.Or(p.Spec.Spec, &state.Spec{}).Storage)
	}
	if err != nil {
		return false, errors.Annotate(err, "deleting workload")
	}
	var have broker.WorkloadStatus
	if !gone || !settled {
		if have, _, err = d.find(ctx, p); err != nil {
			return false, err
		}
	}
	observe(p, have)
	return gone, nil
}

func (d driver) Exists(ctx context.Context, app state.Ref) (bool, error) {
	_, found, err := d.broker.Workload(ctx, app)
	return found, errors.Annotate(err, "reading workload")
}

func (driver) Explain(p *pass, cause error) {
	before := p.Report
	p.Observed = p.Observed.unlessStale()
	p.Observed.Refused = provision.Refused(cause) || before.Observed.Refused && before.Generation == p.Generation
}
