package firewall

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

type pass = provision.Pass[state.Firewall, observed]

// driver opens and closes one application.
type driver struct {
	broker  Broker
	planner Planner // nil if the broker keeps no footprints
}

// memory is what is kept of an application until it is proved closed.
type memory struct {
	bounds
	// footprint is what was last stored, for when State has dropped it or the record.
	footprint state.Footprint
	// looked says that this provisioner has left the application alone, as it was paused.
	looked bool
}

func remembered(p *pass) *memory { return provision.Remember[memory](p) }

func (d driver) SettleTime() time.Duration { return provision.SettleTime(d.broker) }

func (d driver) Plan(ctx context.Context, p *pass) (provision.Action, error) {
	if p.Life == state.Alive && p.Spec.Exposure != nil {
		if left, err := d.leftAlone(ctx, p); left || err != nil {
			return provision.Wait, err
		}
		d.planFootprint(ctx, p)
		return provision.Ensure, nil
	}
	// Most applications are never exposed, and must not cost a delete each pass.
	opened := p.Held() || p.Report.Status.Value != "" || hasFootprint(p.Observed) || p.Remembers()
	if !opened {
		var err error
		if opened, err = d.Exists(ctx, p.Ref); err != nil {
			return provision.Skip, err
		}
	}
	switch {
	case opened:
		d.planFootprint(ctx, p)
		return provision.Delete, nil
	case p.Generation == 1 && !p.Report.Stale:
		return provision.Skip, nil // It has always been closed, so there is no news.
	}
	p.Status, p.Observed.endpoints = state.Status{}, nil
	return provision.Wait, nil
}

func (d driver) Ensure(ctx context.Context, p *pass) error {
	ctx, bounds := d.withFootprint(ctx, p), &remembered(p).bounds
	// An earlier attempt could not close what is too wide. That comes first now,
	// or an EnsureExposure that always uses up the timeout would keep it open.
	if bounds.tooWide() {
		if err := d.failClosed(ctx, p); err != nil {
			return err
		}
	}

	var (
		began     = time.Now()
		contained = bounds.attempt(p.Spec, p.Settling())
		have      broker.ExposureStatus
		err       error
	)
	_ = p.Write(func() error { // exposeError decides what is permanent.
		have, err = d.expose(ctx, broker.Exposure{Application: p.Ref, Exposure: *p.Spec.Exposure})
		return err
	})
	if err == nil {
		bounds.narrowed(p.Spec.Exposure, false, began)
		observe(p, have)
		return nil
	}

	failure := exposeError(err)
	if contained && !provision.Refused(err) {
		return failure
	}
	if bounds.lose(); ctx.Err() != nil {
		return backoff.Urgent(failure) // The retry fails closed.
	}
	return stderrors.Join(failure, d.failClosed(ctx, p))
}

// expose returns a panic as an error, since that too must fail closed.
func (d driver) expose(ctx context.Context, want broker.Exposure) (have broker.ExposureStatus, _ error) {
	// A host's own State may hold anything.
	if err := want.Validate(); err != nil {
		return have, backoff.Permanent(err)
	}
	err := safe.Call(func() (err error) {
		have, err = d.broker.EnsureExposure(ctx, want)
		return err
	})
	return have, err
}

// exposeError leaves a broker's NotValid to be retried. It may be about a port
// that the service has yet to gain, and no watch names what is closed.
func exposeError(err error) error {
	if errors.Is(err, errors.NotValid) {
		return fmt.Errorf("exposing: %w", err)
	}
	return provision.CloudError("exposing", err)
}

func observe(p *pass, have broker.ExposureStatus) {
	switch {
	case have.Waiting == "":
		p.Status.Message = have.Warning
	case have.Warning == "":
		p.Status = state.Waiting(have.Waiting)
	default:
		p.Status = state.Waiting(have.Waiting + "; " + have.Warning)
	}
	p.Observed.endpoints = slices.SortedFunc(slices.Values(have.Endpoints), func(a, b state.Endpoint) int {
		return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.Address, b.Address),
			cmp.Compare(a.Port.Number, b.Port.Number), cmp.Compare(a.Port.Protocol, b.Port.Protocol))
	})
}

var errStillOpen = backoff.Urgent(errors.New("failing closed: the earlier exposure is not gone yet"))

// failClosed closes an application that is meant to be open, because what is open
// may be wider than what is wanted.
func (d driver) failClosed(ctx context.Context, p *pass) error {
	began := time.Now()
	gone, err := d.close(ctx, p.Ref)
	switch {
	case err != nil:
		return errors.Annotate(err, "failing closed")
	case !gone:
		return errStillOpen
	}
	remembered(p).narrowed(p.Spec.Exposure, true, began)
	return nil
}

// close makes every failure urgent, a panic too, so that other applications'
// failures never delay its retry.
func (d driver) close(ctx context.Context, app state.Ref) (gone bool, _ error) {
	err := safe.Call(func() (err error) {
		gone, err = d.broker.DeleteExposure(ctx, app)
		return err
	})
	return gone, backoff.Urgent(err)
}

func (d driver) Delete(ctx context.Context, p *pass) (bool, error) {
	settled := p.Settling() == 0
	gone, err := d.close(d.withFootprint(ctx, p), p.Ref)
	switch {
	case err != nil:
		return false, errors.Annotate(err, "closing")
	case !gone || !settled:
		p.Status, p.Observed.endpoints = state.Waiting("closing"), nil
	case d.planner == nil:
		p.Status, p.Observed = state.Status{}, observed{}
	default:
		p.Status, p.Observed = state.Status{}, observed{footprint: state.NoFootprint}
	}
	return gone, nil
}

// Exists is asked only about what should be closed, so its failure is urgent.
func (d driver) Exists(ctx context.Context, app state.Ref) (exposed bool, _ error) {
	err := safe.Call(func() (err error) {
		exposed, err = d.broker.Exposed(ctx, app)
		return err
	})
	return exposed, backoff.Urgent(errors.Annotate(err, "reading exposure"))
}

// Explain keeps the endpoints that may still be open.
func (d driver) Explain(p *pass, _ error) {
	if p.Observed.footprint = d.footprint(p); remembered(p).closed || p.Report.Stale {
		p.Observed.endpoints = nil
	}
}
