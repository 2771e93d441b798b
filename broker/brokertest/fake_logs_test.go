package brokertest_test

import (
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
)

func TestFakeLogsHaveTheTailTheRunThatCrashedAndWhatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, web := brokertest.NewFake(), state.Ref{UID: "1", Name: "web"}
		read := func(options broker.LogOptions) (lines []string, _ error) {
			err := fake.Logs(t.Context(), web, options, func(line broker.LogLine) error {
				lines = append(lines, line.Unit+" "+line.Text)
				return nil
			})
			return lines, err
		}
		expect := func(options broker.LogOptions, want ...string) {
			lines, err := read(options)
			assert.NoError(t, err)
			assert.Equal(t, want, lines)
		}
		require.NoError(t, fake.EnsureWorkload(t.Context(), broker.Workload{Application: web, Generation: 1, Spec: spec(), Scale: 2}))
		_, err := read(broker.LogOptions{Previous: true})
		require.ErrorIs(t, err, errors.NotFound)

		require.NoError(t, fake.Log("web", 0, "oops"))
		require.NoError(t, fake.CrashUnit("web", 0, state.Exit{Status: 1}))
		require.NoError(t, fake.Log("web", 0, "again"))
		require.NoError(t, fake.Log("web", 1, "fine"))
		expect(broker.LogOptions{Tail: 1}, "web-0 again", "web-1 fine")
		expect(broker.LogOptions{Previous: true}, "web-0 oops")

		go expect(broker.LogOptions{Unit: "web-1", Follow: true}, "web-1 fine", "web-1 more")
		synctest.Wait()
		require.NoError(t, fake.Log("web", 0, "other"))
		require.NoError(t, fake.Log("web", 1, "more"))
		synctest.Wait()
		require.NoError(t, fake.LoseWorkload("web"))
		synctest.Wait()
	})
}
