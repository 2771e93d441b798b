package brokertest

import (
	"cmp"
	"context"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// logLine is a line of one of a unit's runs, which are counted by its restarts.
type logLine struct {
	broker.LogLine
	uid state.UID
	run int
}

// Log has a unit print a line. It fails with NotFound if there is no such unit, or it is stopping.
func (f *Fake) Log(application string, ordinal int, text string) error {
	return f.withUnit(application, ordinal, func(u *unit) {
		w := f.workloads.byName[application]
		w.log = append(w.log, logLine{broker.LogLine{Unit: u.ID, Text: text}, u.UID, u.Restarts})
	})
}

// CrashUnit has a unit's program exit and start again. It fails as [Fake.Log] does.
func (f *Fake) CrashUnit(application string, ordinal int, exit state.Exit) error {
	return f.withUnit(application, ordinal, func(u *unit) {
		u.set(state.Status{Value: state.StatusAllocating})
		u.Restarts, u.LastExit, u.starting = u.Restarts+1, exit, true
	})
}

// Logs implements broker.LogReader.
func (f *Fake) Logs(ctx context.Context, app state.Ref, options broker.LogOptions, each func(broker.LogLine) error) error {
	f.mu.Lock()
	w := f.workloads.byName[app.Name]
	lines, err := w.tail(app, options)
	for err == nil {
		seen, changed := len(w.log), w.next()
		f.mu.Unlock()
		for _, line := range lines {
			if err := each(line.LogLine); err != nil {
				return err
			}
		}
		if !options.Follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
		f.mu.Lock()
		if f.workloads.byName[app.Name] != w {
			break
		}
		lines = slices.DeleteFunc(slices.Clone(w.log[seen:]), func(line logLine) bool { return line.Unit != cmp.Or(options.Unit, line.Unit) })
	}
	f.mu.Unlock()
	return err
}

// next returns a channel that is closed when the workload next changes.
func (w *workload) next() <-chan struct{} {
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.changed
}

// tail is for a workload that may be nil.
func (w *workload) tail(app state.Ref, options broker.LogOptions) (lines []logLine, _ error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	if w == nil || w.owner() != app {
		return nil, errors.NotFoundf("workload %q", app.Name)
	}
	found := options.Unit == "" && !options.Previous
	for _, u := range w.units {
		if u.ID == "" || u.ID != cmp.Or(options.Unit, u.ID) || options.Previous && u.Restarts == 0 {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(w.log), func(line logLine) bool {
			return line.uid != u.UID || options.Previous && line.run != u.Restarts-1
		})
		if tail := cmp.Or(options.Tail, broker.DefaultTail); tail > 0 {
			own = own[max(0, len(own)-tail):]
		}
		found, lines = true, append(lines, own...)
	}
	if !found {
		return nil, errors.NotFoundf("such a run of a unit of %q", app.Name)
	}
	return lines, nil
}
