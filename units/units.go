package units

import (
	"cmp"
	"context"
	stderrors "errors"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Provisioner is the running worker. It is a [worker.Worker] and a
// [worker.Reporter].
type Provisioner struct {
	config  Config
	options provision.Options
	doubts  *provision.Doubts
	// deleted holds applications whose workload was proved gone, until a read
	// agrees: one that lags must not make an orphan of it.
	deleted provision.Memory[struct{}]
	loop    *provision.Loop
}

// New starts a provisioner.
func New(config Config) (*Provisioner, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(err)
	}
	p := &Provisioner{config: config, options: config.options().WithDefaults(), doubts: provision.NewDoubts()}
	var err error
	p.loop, err = provision.Start(p.options, provision.Job{
		Watches:   []reconcile.Watch[state.Ref]{config.State.WatchWorkloads, config.Broker.WatchWorkloads},
		Reconcile: p.reconcile,
		Fail:      p.fail,
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Run runs a provisioner until ctx ends, and then returns nil.
func Run(ctx context.Context, config Config) error {
	p, err := New(config)
	if err != nil {
		return err
	}
	return worker.Run(ctx, p)
}

// Kill asks the provisioner to stop. Workloads are left as they are.
func (p *Provisioner) Kill() { p.loop.Kill() }

// Wait waits until the provisioner has been killed and has stopped.
func (p *Provisioner) Wait() error { return p.loop.Wait() }

// Report describes the provisioner's watches and its failing applications.
func (p *Provisioner) Report() worker.Report { return p.loop.Report() }

// reconcile brings one application's workload in line with its record.
func (p *Provisioner) reconcile(ctx context.Context, app state.Ref) (reconcile.Result, error) {
	want, found, err := p.config.State.Workload(ctx, app)
	if err != nil {
		return reconcile.Result{}, errors.Annotate(err, "reading application")
	}
	if !found {
		p.doubts.Forget(app.UID)
		return p.orphan(ctx, app)
	}
	if mine, err := p.manages(ctx, app, want); err != nil || !mine {
		return reconcile.Result{}, err
	}
	if want.Life != state.Alive {
		return p.remove(ctx, app, want)
	}
	if want.Spec == nil {
		return reconcile.Result{}, p.report(ctx, app, want, withStatus(want, provision.Waiting("waiting for a spec")))
	}
	// A host's own State may hold anything.
	if err := (broker.Workload{Application: app, Spec: *want.Spec, Scale: want.Scale}).Validate(); err != nil {
		return reconcile.Result{}, backoff.Permanent(err)
	}
	if !p.holds(want) {
		if err := p.config.State.HoldWorkload(ctx, app, p.options.Hold); err != nil {
			return reconcile.Result{}, provision.StateError("holding application", err)
		}
		p.doubts.Fresh(app.UID, p.options.Settle)
		// Until the hold, State was free to take away the mounts that were read.
		if len(want.Mounts) > 0 {
			if want, found, err = p.config.State.Workload(ctx, app); err != nil || !found || want.Life != state.Alive {
				return reconcile.Result{}, errors.Annotate(err, "reading application")
			}
		}
	}
	return p.ensure(ctx, app, want)
}

// manages reports whether the application is this provisioner's to act on. The
// filter has no say in removal: whoever holds an application cleans it up.
func (p *Provisioner) manages(ctx context.Context, app state.Ref, want state.Workload) (bool, error) {
	if want.Life != state.Alive {
		return p.holds(want), nil
	}
	return p.options.Matches(ctx, app)
}

func (p *Provisioner) holds(want state.Workload) bool {
	return slices.Contains(want.Holds, p.options.Hold)
}

func (p *Provisioner) ensure(ctx context.Context, app state.Ref, want state.Workload) (reconcile.Result, error) {
	doubt := p.doubts.Remaining(app.UID, p.options.Settle)
	failure := provision.CloudError("ensuring workload", p.doubts.Call(app.UID, func() error {
		supporter, _ := p.config.Broker.(broker.Supporter)
		if err := broker.CheckFeatures(supporter, *want.Spec); err != nil {
			return err
		}
		return p.config.Broker.EnsureWorkload(ctx, broker.Workload{
			Application: app, Generation: want.Generation, Spec: *want.Spec, Scale: want.Scale, Mounts: want.Mounts,
		})
	}))
	if ctx.Err() != nil {
		return reconcile.Result{}, cmp.Or(failure, ctx.Err())
	}

	// Units that run are still reported while a change to them fails.
	have, _, err := p.config.Broker.Workload(ctx, app)
	if err != nil {
		return reconcile.Result{}, stderrors.Join(failure, errors.Annotate(err, "reading workload"))
	}
	report := observe(want, have)
	if failure != nil {
		report.Status, report.Refused = provision.Failure(failure), provision.Refused(failure)
	}
	// State detaches storage on the word of Applied, and an earlier call that
	// lands late could still start a unit on it. It is only ever held back: an old
	// Applied beside the units of a lagging read would vouch for that read.
	var result reconcile.Result
	if doubt > 0 && report.Applied > want.Report.Applied {
		report.Applied, result.After = want.Report.Applied, doubt
	}
	return result, stderrors.Join(failure, p.report(ctx, app, want, report))
}

func (p *Provisioner) remove(ctx context.Context, app state.Ref, want state.Workload) (reconcile.Result, error) {
	var storage map[string]state.StorageSpec
	if want.Spec != nil {
		storage = want.Spec.Storage
	}
	wait, err := p.delete(ctx, app, storage)
	if err != nil {
		return reconcile.Result{}, err
	}
	report := observe(want, broker.WorkloadStatus{})
	if wait.After > 0 {
		have, _, err := p.config.Broker.Workload(ctx, app)
		if err != nil {
			return reconcile.Result{}, errors.Annotate(err, "reading workload")
		}
		report = observe(want, have)
	}
	// Others may keep the record a while yet, so even the last pass reports.
	if err := p.report(ctx, app, want, report); err != nil || wait.After > 0 {
		return wait, err
	}
	p.deleted.Put(app.UID, struct{}{})
	if err := p.config.State.LiftWorkloadHold(ctx, app, p.options.Hold); err != nil {
		return reconcile.Result{}, errors.Annotate(err, "lifting hold")
	}
	p.doubts.Forget(app.UID)
	return reconcile.Result{}, nil
}

// delete returns the zero result once the workload is proved gone.
func (p *Provisioner) delete(ctx context.Context, app state.Ref, storage map[string]state.StorageSpec) (reconcile.Result, error) {
	wait, err := p.doubts.Delete(app.UID, p.options.Settle, func() (bool, error) {
		gone, err := p.config.Broker.DeleteWorkload(ctx, app)
		if cleaner, ok := p.config.Broker.(StorageCleaner); ok && gone && err == nil {
			return cleaner.CleanUpStorage(ctx, app, storage)
		}
		return gone, err
	})
	return reconcile.Result{After: wait}, errors.Annotate(err, "deleting workload")
}

var errOrphan = backoff.Permanent(stderrors.New("orphan: the cloud has this workload, and State has no record of it"))

// orphan deals with a key that has no record.
func (p *Provisioner) orphan(ctx context.Context, app state.Ref) (reconcile.Result, error) {
	_, found, err := p.config.Broker.Workload(ctx, app)
	switch {
	case err != nil:
		return reconcile.Result{}, errors.Annotate(err, "reading workload")
	case !found:
		p.deleted.Forget(app.UID)
		return reconcile.Result{}, nil
	case p.deleted.Has(app.UID):
		return p.delete(ctx, app, nil)
	}
	if p.config.OnOrphan != nil {
		p.config.OnOrphan(app)
	}
	if !p.config.RemoveOrphans {
		return reconcile.Result{}, errOrphan
	}
	p.options.Logger.WarnContext(ctx, "removing orphaned workload", "application", app)
	return p.delete(ctx, app, nil)
}
