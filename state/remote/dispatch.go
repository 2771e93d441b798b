package remote

import (
	"context"
	"encoding/json/jsontext"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/state/valuecodec"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// endpoint is one State, as the handler serves it. A session has only those that its grant names.
type endpoint struct {
	watch   reconcile.Watch[state.Ref]
	methods map[method]methodFunc
}

// methodFunc returns nil for a write, and for a record that is not found.
type methodFunc func(ctx context.Context, ref state.Ref, argument jsontext.Value) (any, error)

// serveMethod decodes the argument of a call.
func serveMethod[A any](serve func(context.Context, state.Ref, A) (any, error)) methodFunc {
	return func(ctx context.Context, ref state.Ref, data jsontext.Value) (any, error) {
		var argument A
		if err := decodeValue(data, &argument); err != nil {
			return nil, invalid.Errorf("argument: %w", err)
		}
		return serve(ctx, ref, argument)
	}
}

func serveWrite[A any](write func(context.Context, state.Ref, A) error) methodFunc {
	return serveMethod(func(ctx context.Context, ref state.Ref, argument A) (any, error) {
		return nil, write(ctx, ref, argument)
	})
}

func serveAttachmentWrite[V any](write func(context.Context, state.Ref, state.UID, V) error) methodFunc {
	return serveWrite(func(ctx context.Context, ref state.Ref, argument attachmentArgument[V]) error {
		return write(ctx, ref, argument.Attachment, argument.Value)
	})
}

// ignoreRef adapts a write to the model's own record.
func ignoreRef[A any](write func(context.Context, A) error) func(context.Context, state.Ref, A) error {
	return func(ctx context.Context, _ state.Ref, argument A) error { return write(ctx, argument) }
}

// newEndpoint has the methods that every State has.
func newEndpoint[Record, Report any](
	watch reconcile.Watch[state.Ref],
	get func(context.Context, state.Ref) (Record, bool, error),
	hold, liftHold func(context.Context, state.Ref, state.Hold) error,
	report func(context.Context, state.Ref, Report) error,
) endpoint {
	return endpoint{watch, map[method]methodFunc{
		methodHold: serveWrite(hold), methodLiftHold: serveWrite(liftHold), methodReport: serveWrite(report),
		methodGet: func(ctx context.Context, ref state.Ref, _ jsontext.Value) (any, error) {
			record, found, err := get(ctx, ref)
			if err != nil || !found {
				return nil, err
			}
			return &record, nil
		},
	}}
}

// newEndpoints returns the States in scope, by name.
func newEndpoints(session *store.AgentSession, scope store.AgentScope) map[string]endpoint {
	s, endpoints := session.Store(), map[string]endpoint{}
	for _, kind := range scope.Kinds {
		endpoints[kind] = newResourceEndpoint(session.GetResources(kind))
	}
	for _, provisioner := range scope.Provisioners {
		switch name := string(provisioner); provisioner {
		case store.Units:
			v := s.Units()
			endpoints[name] = newEndpoint(v.WatchWorkloads, v.Workload, v.HoldWorkload, v.LiftWorkloadHold, v.ReportWorkload)
		case store.Firewall:
			v := s.Firewall()
			endpoints[name] = newEndpoint(v.WatchFirewalls, v.Firewall, v.HoldFirewall, v.LiftFirewallHold, v.ReportFirewall)
		case store.Storage:
			endpoints[name] = newStorageEndpoint(session, scope)
		case store.ModelOperator:
			endpoints[name] = newOperatorEndpoint(s.ModelOperator())
		}
	}
	return endpoints
}

func newResourceEndpoint(table *store.Table[valuecodec.Value, valuecodec.Value]) endpoint {
	e := newEndpoint(table.Watch, table.Get, table.Hold, table.LiftHold, table.Report)
	e.methods[methodClaim] = serveMethod(func(ctx context.Context, ref state.Ref, hold state.Hold) (any, error) {
		var record encodedRecord
		isNew := func(holdCount int) (_ bool, err error) {
			var found bool
			record, found, err = table.Get(ctx, ref)
			return found && err == nil && record.Life == state.Alive && !record.Paused && record.Report.Status.Value == "" && len(record.Holds) == holdCount, err
		}
		if ok, err := isNew(0); !ok {
			return nil, err
		}
		if err := table.Hold(ctx, ref, hold); err != nil {
			return nil, err
		}
		if ok, err := isNew(1); !ok {
			return nil, err
		}
		return &record, nil
	})
	return e
}

func newOperatorEndpoint(v store.ModelOperatorView) endpoint {
	get := func(ctx context.Context, _ state.Ref) (state.ModelOperator, bool, error) { return v.ModelOperator(ctx) }
	e := newEndpoint(v.WatchModelOperator, get, ignoreRef(v.HoldModelOperator), ignoreRef(v.LiftModelOperatorHold), ignoreRef(v.ReportModelOperator))
	e.methods[methodAddPassword] = serveWrite(ignoreRef(v.AddPassword))
	e.methods[methodKeepOnlyPassword] = serveWrite(func(ctx context.Context, _ state.Ref, argument keepPasswordArgument) error {
		return v.KeepOnlyPassword(ctx, argument.Password, argument.Revision)
	})
	e.methods[methodCheckPassword] = serveMethod(func(ctx context.Context, _ state.Ref, password state.Secret) (any, error) {
		return v.CheckPassword(ctx, password)
	})
	return e
}

func newStorageEndpoint(session *store.AgentSession, scope store.AgentScope) endpoint {
	v := session.Store().Storage()
	e := newEndpoint(v.WatchStorage, v.Storage, v.HoldStorage, v.LiftStorageHold, v.ReportStorage)
	e.methods[methodRecord] = serveWrite(v.RecordStorage)
	e.methods[methodHoldAttachment] = serveAttachmentWrite(v.HoldAttachment)
	e.methods[methodLiftAttachment] = serveAttachmentWrite(v.LiftAttachmentHold)
	e.methods[methodRecordAttachment] = serveAttachmentWrite(v.RecordAttachment)
	if scope.Machine == "" {
		return e
	}
	e.watch = filterWatch(e.watch, session.IncludesStorage)
	for name, serve := range e.methods {
		// A record's scope never changes, so the check cannot race with the call.
		e.methods[name] = func(ctx context.Context, ref state.Ref, argument jsontext.Value) (any, error) {
			switch item, found, err := v.Storage(ctx, ref); {
			case err != nil:
				return nil, err
			case found && scope.IncludesStorage(item.Scope):
				return serve(ctx, ref, argument)
			case name == methodGet || name == methodLiftHold || name == methodLiftAttachment:
				return nil, nil
			}
			return nil, errors.NotFoundf("storage %q with UID %q on machine %q", ref.Name, ref.UID, scope.Machine)
		}
	}
	return e
}

// filterWatch names only the records that include accepts, and their removals. The store calls
// a sink from one goroutine.
func filterWatch(watch reconcile.Watch[state.Ref], include func(state.Ref) bool) reconcile.Watch[state.Ref] {
	return func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		named := map[state.Ref]bool{}
		filter := func(send func(state.Ref)) func(state.Ref) {
			return func(ref state.Ref) {
				if include(ref) {
					named[ref] = true
					send(ref)
				}
			}
		}
		return watch(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
			Listed: filter(sink.Listed), Changed: filter(sink.Changed), Synced: sink.Synced,
			Removed: func(ref state.Ref) {
				if named[ref] {
					delete(named, ref)
					sink.Removed(ref)
				}
			},
		}))
	}
}
