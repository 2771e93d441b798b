package brokertest

import (
	"context"
	"slices"
	"strings"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// operateCases are about what a broker need not have. Each is skipped without it.
var operateCases = []contractCase[*unitsSuite]{
	{"LogsGiveTheTailOfAJobThatHasSucceeded", (*unitsSuite).logsGiveTheTail},
	{"LogsGiveTheRunThatCrashed", (*unitsSuite).logsGiveTheCrashedRun},
	{"LogsAreFollowedThroughANewSpec", (*unitsSuite).logsAreFollowed},
	{"SuspendedUnitLetsGoOfItsStorage", (*unitsSuite).suspendedUnitLetsGo},
}

func (s *unitsSuite) logReader() broker.LogReader {
	reader, ok := broker.As[broker.LogReader](s.h.Broker)
	if !ok {
		s.t.Skip("the broker is no broker.LogReader")
	}
	return reader
}

// logs returns the lines that the suite's scripts have printed.
func (s *unitsSuite) logs(ctx context.Context, app state.Ref, options broker.LogOptions) (lines []string, _ error) {
	err := s.logReader().Logs(ctx, app, options, func(line broker.LogLine) error {
		require.NotEmpty(s.t, line.Unit)
		if text, ours := strings.CutPrefix(line.Text, "say "); ours {
			lines = append(lines, text)
		}
		return nil
	})
	return lines, err
}

func (s *unitsSuite) awaitLogs(app state.Ref, options broker.LogOptions, want ...string) {
	s.t.Helper()
	s.eventually("the lines", func(ctx context.Context) error {
		lines, err := s.logs(ctx, app, options)
		return expect(err == nil && slices.Equal(lines, want), "want %q, have %q and the error %v", want, lines, err)
	})
}

func (s *unitsSuite) logsGiveTheTail() {
	s.logReader()
	w := s.script("echo say one; echo say two; echo say three")
	_, err := s.logs(s.ctx, w.Application, broker.LogOptions{})
	require.ErrorIs(s.t, err, errors.NotFound, "a workload that is not there")
	s.succeed(w)
	s.awaitLogs(w.Application, broker.LogOptions{}, "one", "two", "three")
	s.awaitLogs(w.Application, broker.LogOptions{Tail: 2}, "two", "three")
	_, err = s.logs(s.ctx, w.Application, broker.LogOptions{Unit: "../other"})
	require.ErrorIs(s.t, err, errors.NotFound, "a unit that is not there")
}

func (s *unitsSuite) logsGiveTheCrashedRun() {
	s.logReader()
	s.need(s.h.Mount != nil, "Mount")
	w := s.service(`if ! test -e "$STORAGE_DATA/ran"; then touch "$STORAGE_DATA/ran"; echo say first >&2; exit 3; fi; echo say second`)
	s.giveStorage(&w)
	unit := s.until(w, "a restart", func(status broker.WorkloadStatus) string {
		return lacks(len(status.Units) == 1 && status.Units[0].Restarts > 0, "want a unit that has restarted")
	}).Units[0]
	require.Equal(s.t, 1, unit.Restarts)
	require.Equal(s.t, 3, unit.LastExit.Status)
	require.NotEmpty(s.t, unit.LastExit.Cause)
	require.False(s.t, unit.LastExit.Time.IsZero())
	s.awaitLogs(w.Application, broker.LogOptions{Tail: 1}, "second")
	s.awaitLogs(w.Application, broker.LogOptions{Unit: unit.ID, Previous: true}, "first")
}

// service returns a workload with no port that runs a script, and then waits.
func (s *unitsSuite) service(script string) broker.Workload {
	s.need(s.h.Shell != nil, "Shell")
	w := broker.Workload{Application: s.application("web"), Generation: 1, Spec: *s.h.Shell.Clone(), Scale: 1}
	w.Spec.Command = s.shell(`trap exit TERM; ` + script + "; while :; do sleep 1; done")
	return w
}

func (s *unitsSuite) logsAreFollowed() {
	reader := s.logReader()
	w := s.service(`echo "say ${CONTRACT_GENERATION:-1}"`)
	s.run(w)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	heard, ended := make(chan string, 100), make(chan error, 1)
	go func() {
		defer close(heard)
		ended <- reader.Logs(ctx, w.Application, broker.LogOptions{Follow: true}, func(line broker.LogLine) error {
			if strings.HasPrefix(line.Text, "say ") {
				heard <- line.Text
			}
			return nil
		})
	}()
	hear := func(want string) {
		s.t.Helper()
		require.NoError(s.t, s.attempt(func(ctx context.Context) error {
			select {
			case line := <-heard:
				return expect(line == want, "want %q, have %q", want, line)
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
	}
	hear("say 1")
	s.run(withNewSpec(w))
	hear("say 2")
	s.purge(w.Application)
	hear("")
	require.NoError(s.t, <-ended)
}

func (s *unitsSuite) suspendedUnitLetsGo() {
	if !s.h.Suspends {
		s.t.Skip("the harness does not say that the broker suspends units")
	}
	w := s.withStorage(2, "data")
	s.mount(&w, 0, "data")
	s.mount(&w, 1, "data")
	before := s.runMounted(w)

	suspended := next(w)
	suspended.Suspended, suspended.Mounts = []int{1}, w.Mounts[:1]
	s.until(suspended, "one unit to let go", func(status broker.WorkloadStatus) string {
		return lacks(status.Generation == suspended.Generation && !slices.ContainsFunc(status.Units, func(u state.Unit) bool {
			return u.Ordinal == 1 && (!u.Current || len(u.Filesystems) > 0)
		}), "want no unit with the ordinal 1 to have a filesystem")
	})
	w.Generation = suspended.Generation
	require.Len(s.t, missing(s.runMounted(w), before), 1, "only the suspended unit must be new")
}
