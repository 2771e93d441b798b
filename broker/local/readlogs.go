//go:build linux || darwin

package local

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/logfile"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// followInterval is how often a follower looks for more. It reads the files, so a slow one
// never holds up a unit.
const followInterval = 100 * time.Millisecond

// logRange is a part of the log of one name.
type logRange struct {
	name     string
	file     *logfile.File
	from, to logfile.Position
}

// Logs implements broker.LogReader. The lines outlive a restart of the host, but Previous
// knows only this broker's runs. An old unit and its successor share a log.
func (b *Broker) Logs(ctx context.Context, ref state.Ref, options broker.LogOptions, each func(broker.LogLine) error) error {
	if err := options.Validate(); err != nil {
		return err
	}
	ranges, err := b.logRanges(ctx, ref, options)
	if err != nil {
		return err
	}
	readers := map[string]*lineReader{}
	for _, r := range ranges {
		readers[r.name] = &lineReader{unit: r.name, each: each}
		text, err := r.file.Tail(r.from, r.to, cmp.Or(options.Tail, broker.DefaultTail))
		if err := cmp.Or(err, readers[r.name].add(text, r.to, !options.Follow)); err != nil {
			return err
		}
	}
	for options.Follow && backoff.Sleep(ctx, followInterval) {
		if ranges, err = b.logRanges(ctx, ref, options); err != nil {
			break // The workload has gone, or the broker has stopped.
		}
		for _, r := range ranges {
			if readers[r.name] == nil {
				readers[r.name] = &lineReader{unit: r.name, each: each}
			}
			if reader := readers[r.name]; reader.at < r.to {
				text, err := r.file.Read(reader.at, r.to)
				if err := cmp.Or(err, reader.add(text, r.to, false)); err != nil {
					return err
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(readers)) {
		if err := readers[name].add(nil, readers[name].at, true); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) logRanges(ctx context.Context, ref state.Ref, options broker.LogOptions) (ranges []logRange, _ error) {
	if err := b.enter(ctx); err != nil {
		return nil, err
	}
	defer b.mu.Unlock()
	logs, present, found := b.listLogs(ref)
	if !found {
		return nil, kindErrorf(errors.NotFound, "application %q has not been started", ref.Name)
	}
	only, _, _ := strings.Cut(options.Unit, ".") // as in "web-0.new"
	if options.Unit != "" && logs[only] == nil {
		return nil, kindErrorf(errors.NotFound, "application %q has no unit %q", ref.Name, options.Unit)
	}
	for _, name := range slices.SortedFunc(maps.Keys(logs), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }) {
		switch log := logs[name]; {
		case name != cmp.Or(only, name):
		case !present[name] && only == "" && len(present) > 0:
			// It has been scaled away, but a follower may not have its last lines yet.
			ranges = append(ranges, logRange{name, log.File, log.End(), log.End()})
		case !options.Previous:
			ranges = append(ranges, logRange{name, log.File, logfile.Start, log.End()})
		case log.failed:
			ranges = append(ranges, logRange{name, log.File, log.from, log.to})
		}
	}
	if options.Previous && !slices.ContainsFunc(ranges, func(r logRange) bool { return logs[r.name].failed }) {
		return nil, kindErrorf(errors.NotFound, "%s has had no run that ended since the host started", cmp.Or(options.Unit, ref.Name))
	}
	return ranges, nil
}

// listLogs returns an application's logs by name, and the names of its present units. An
// application that waits to start after a restart of the host has logs and no units.
func (b *Broker) listLogs(ref state.Ref) (logs map[string]*unitLog, present map[string]bool, found bool) {
	app := b.applications[ref.Name]
	if app != nil && app.ref == ref {
		present = app.unitNames()
		return app.logs, present, true
	}
	if app != nil || ref.ValidateApplication() != nil || b.logsAreOthers(ref) {
		return nil, nil, false
	}
	logs = b.loadLogs(ref.Name)
	return logs, nil, len(logs) > 0
}

// unitNames has those of the units that are wanted or have not gone, each of which then has a log.
func (a *application) unitNames() map[string]bool {
	names := map[string]bool{}
	for u := range a.units() {
		names[u.name] = true
	}
	if a.operator != nil {
		names[a.operator.name] = true
	}
	// A job's has gone once it has succeeded, perhaps under an earlier host.
	for ordinal := range a.scale {
		names[a.unitName(ordinal)] = true
		a.logOf(a.unitName(ordinal))
	}
	return names
}

// lineReader cuts one unit's output into lines.
type lineReader struct {
	unit string
	each func(broker.LogLine) error
	// rest is the start of a line, and ends at the position at.
	rest []byte
	at   logfile.Position
}

func (r *lineReader) add(text []byte, end logfile.Position, last bool) error {
	for r.rest, r.at = append(r.rest, text...), end; len(r.rest) > 0; {
		line, after, whole := bytes.Cut(r.rest[:min(len(r.rest), broker.MaxLogLine+1)], []byte("\n"))
		switch {
		case whole:
			after = r.rest[len(line)+1:]
		case len(line) > broker.MaxLogLine:
			line, after = line[:broker.MaxLogLine], r.rest[broker.MaxLogLine:]
		case !last:
			return nil
		}
		if err := r.each(broker.LogLine{Unit: r.unit, Text: string(line)}); err != nil {
			return err
		}
		r.rest = after
	}
	return nil
}
