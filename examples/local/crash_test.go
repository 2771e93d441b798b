//go:build linux || darwin

package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/state"
)

var kills = flag.Int("kills", 8, "how often to kill the host")

func TestKill9AtRandomMomentsLosesNothing(t *testing.T) {
	t.Parallel()
	// Most of a round is spent waiting for the model file to settle.
	const perHost = 50
	for done := 0; done < *kills; done += perHost {
		t.Run(fmt.Sprint("seed", done), func(t *testing.T) {
			t.Parallel()
			h, port := example.New(t), hosttest.FreePort(t)
			storage := filepath.Join(h.DataDir, "storage")
			mark := func(id state.ProviderID) string { return filepath.Join(storage, string(id), "mark") }
			hosttest.Crashes{
				Kills: min(perHost, *kills-done), Seed: uint64(done), Busy: 400 * time.Millisecond,
				Entries: func(name string) string {
					entries := "    command: [chandler-example, serve]\n    ports: [8080]\n"
					if strings.HasPrefix(name, "web") {
						entries += "    expose: " + on(port) + "\n"
					}
					return entries
				},
				Fill: func(id state.ProviderID) { require.NoError(t, os.WriteFile(mark(id), []byte(id), 0o600)) },
				Holds: func(id state.ProviderID) {
					data, err := os.ReadFile(mark(id))
					require.NoError(t, err)
					require.EqualValues(t, id, data)
				},
				Filesystems: func() (ids []state.ProviderID) {
					entries, err := os.ReadDir(storage)
					require.NoError(t, err)
					for _, entry := range entries {
						if !strings.HasPrefix(entry.Name(), ".") {
							ids = append(ids, state.ProviderID(entry.Name()))
						}
					}
					return ids
				},
				Down: func() {
					h.Eventually("every process has died with the host", func() bool { return len(h.Processes()) == 0 })
				},
				Settled: func(running *hosttest.Running, scales map[string]int) {
					var want []string
					for name, scale := range scales {
						for ordinal := range scale {
							want = append(want, fmt.Sprint(name, "/", ordinal))
						}
					}
					require.Zero(t, running.WaitConverged().Operator.FailedLogins)
					require.ElementsMatch(t, want, h.Units(), "each unit must run exactly once")
				},
			}.Run(h)
		})
	}
}
