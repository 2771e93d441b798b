package remote

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/slot"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/state/valuecodec"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Resources returns the State of a kind that the grant names. It is also a provision.Holder.
// Values are decoded here, so give it the options that store.Resources gets, if they have a
// Version. If kind or options are not valid, each call fails with NotValid.
func (c *Client) Resources[S, O any](kind string, options ...store.ResourceOptions[S, O]) provision.State[S, O] {
	r := &resources[S, O]{view: view{c, kind}}
	for _, o := range options {
		r.spec = valuecodec.Schema[S]{Version: o.Version, Migrations: o.SpecMigrations}
		r.observed = valuecodec.Schema[O]{Version: o.Version, Migrations: o.ObservedMigrations}
	}
	r.configErr = cmp.Or(store.AgentScope{Kinds: []string{kind}}.Validate(), r.spec.Validate(), r.observed.Validate())
	if len(options) > 1 {
		r.configErr = invalid.Errorf("kind %q: takes at most one ResourceOptions, not %d", kind, len(options))
	}
	return r
}

type resources[S, O any] struct {
	view      view
	spec      valuecodec.Schema[S]
	observed  valuecodec.Schema[O]
	configErr error
	// claimed has the state.UID of each record for which Claim was called, until Get finds no record.
	claimed sync.Map
}

type encodedRecord = state.Record[valuecodec.Value, valuecodec.Value]

func (r *resources[S, O]) BatchesWrites() bool { return r.view.BatchesWrites() }

func (r *resources[S, O]) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	if r.configErr != nil {
		return r.configErr
	}
	return r.view.watch(ctx, sink)
}

func (r *resources[S, O]) Get(ctx context.Context, ref state.Ref) (record state.Record[S, O], found bool, _ error) {
	if r.configErr != nil {
		return record, false, r.configErr
	}
	encoded, found, err := r.view.get[encodedRecord](ctx, ref)
	if !found {
		r.claimed.Delete(ref.UID)
		return record, false, err
	}
	record, err = r.decodeRecord(encoded)
	return record, true, err
}

// Claim implements provision.Claimer. It makes a call only in the first pass of a record.
func (r *resources[S, O]) Claim(ctx context.Context, ref state.Ref, hold state.Hold) (record state.Record[S, O], claimed bool) {
	if _, isRepeated := r.claimed.LoadOrStore(ref.UID, nil); isRepeated || r.configErr != nil {
		return record, false
	}
	slot.FromContext(ctx).Release()
	encoded, err := invoke[*encodedRecord](ctx, r.view.client, call[state.Hold]{r.view.name, methodClaim, ref, hold})
	if encoded != nil {
		record, err = r.decodeRecord(*encoded)
	}
	return record, encoded != nil && err == nil // Get reports the error.
}

func (r *resources[S, O]) decodeRecord(encoded encodedRecord) (_ state.Record[S, O], err error) {
	spec, specErr := r.spec.Decode(encoded.Spec)
	observed, observedErr := r.observed.Decode(encoded.Report.Observed)
	if specErr != nil || observedErr != nil {
		err = fmt.Errorf("%s %q: %w", r.view.name, encoded.Ref.Name, &state.DecodeError{Spec: specErr, Observed: observedErr})
	}
	return state.Record[S, O]{
		Ref: encoded.Ref, Life: encoded.Life, Generation: encoded.Generation, Holds: encoded.Holds,
		Spec: spec, Report: replaceObserved(encoded.Report, observed),
		Paused: encoded.Paused, Retain: encoded.Retain, TraceParent: encoded.TraceParent, Needs: encoded.Needs,
	}, err
}

func (r *resources[S, O]) Report(ctx context.Context, ref state.Ref, report state.Report[O]) (err error) {
	var observed valuecodec.Value
	if !report.KeepObserved {
		if observed, err = r.observed.Encode(report.Observed); err != nil {
			return fmt.Errorf("%s %q: what was observed %w", r.view.name, ref.Name, err)
		}
	}
	return r.write(ctx, methodReport, ref, replaceObserved(report, observed))
}

func (r *resources[S, O]) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.write(ctx, methodHold, ref, hold)
}

func (r *resources[S, O]) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.write(ctx, methodLiftHold, ref, hold)
}

func (r *resources[S, O]) write[A any](ctx context.Context, m method, ref state.Ref, argument A) error {
	if r.configErr != nil {
		return r.configErr
	}
	return r.view.write(ctx, m, ref, argument)
}

func replaceObserved[From, To any](report state.Report[From], observed To) state.Report[To] {
	return state.Report[To]{
		Generation: report.Generation, Status: report.Status, Observed: observed,
		SecretEnv: report.SecretEnv, Stale: report.Stale, KeepObserved: report.KeepObserved,
	}
}
