//go:build linux || darwin

package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// table is a host's own firewall.State. It stands in for an SQL table, and each
// method is the statement in its comment. It has no holds: rows are simply deleted.
type table struct {
	pollEvery time.Duration

	mu   sync.Mutex
	rows map[state.Ref]row
}

type row struct {
	generation state.Generation
	// These are JSON from valuecodec, or nil for NULL. Unlike encoding/json, it keeps secrets.
	exposure, report []byte
}

func newTable(pollEvery time.Duration) *table {
	return &table{pollEvery: pollEvery, rows: map[state.Ref]row{}}
}

// WatchFirewalls polls SELECT uid, name, generation. A report leaves the
// generation alone, and so does not wake the watch.
func (t *table) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return reconcile.Poll(reconcile.PollConfig[state.Ref, state.Generation]{
		Interval: t.pollEvery,
		List: func(context.Context) (map[state.Ref]state.Generation, error) {
			t.mu.Lock()
			defer t.mu.Unlock()
			generations := make(map[state.Ref]state.Generation, len(t.rows))
			for app, r := range t.rows {
				generations[app] = r.generation
			}
			return generations, nil
		},
	})(ctx, sink)
}

// Firewall is SELECT generation, exposure, report WHERE uid = ?.
func (t *table) Firewall(_ context.Context, app state.Ref) (_ state.Firewall, found bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, found := t.rows[app]
	if !found {
		return state.Firewall{}, false, nil
	}
	record := state.Firewall{Life: state.Alive, Generation: r.generation}
	if err := cmp.Or(decodeColumn(r.exposure, &record.Exposure), decodeColumn(r.report, &record.Report)); err != nil {
		return state.Firewall{}, false, err
	}
	return record, true, nil
}

func decodeColumn[T any](column []byte, target *T) error {
	if column == nil {
		return nil
	}
	return valuecodec.Unmarshal(column, target)
}

// ReportFirewall is UPDATE SET report = ? WHERE uid = ?.
func (t *table) ReportFirewall(_ context.Context, app state.Ref, report state.FirewallReport) error {
	return t.update(app, func(r *row) (err error) {
		r.report, err = valuecodec.Marshal(report)
		return err
	})
}

// add is INSERT.
func (t *table) add(_ context.Context, name string) (state.Ref, error) {
	if err := state.ValidateApplicationName(name); err != nil {
		return state.Ref{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	app := state.Ref{UID: state.NewUID(), Name: name}
	t.rows[app] = row{generation: 1}
	return app, nil
}

// setExposure is UPDATE SET exposure = ?, generation = generation + 1 WHERE uid = ?.
// Nil closes the application.
func (t *table) setExposure(app state.Ref, exposure *state.Exposure) error {
	if exposure != nil {
		if err := exposure.Validate(); err != nil {
			return err
		}
	}
	return t.update(app, func(r *row) (err error) {
		r.generation++
		r.exposure, err = valuecodec.Marshal(exposure)
		return err
	})
}

// remove is DELETE WHERE uid = ?.
func (t *table) remove(_ context.Context, app state.Ref) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.rows, app)
	return nil
}

func (t *table) update(app state.Ref, edit func(*row) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, found := t.rows[app]
	if !found {
		return errors.NotFoundf("application %s", app)
	}
	if err := edit(&r); err != nil {
		return err
	}
	t.rows[app] = r
	return nil
}
