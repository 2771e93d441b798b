//go:build linux || darwin

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/internal/test/pgtest"
)

func TestAcceptRollbackResumesAReplicaAfterALaggingStandbyIsPromoted(t *testing.T) {
	t.Parallel()
	const firstModel = header + "\n  web: {image: localhost/none:1}\n"
	const editedModel = firstModel + "  lost: {image: localhost/none:1}\n"
	for name, usesDatabase := range map[string]bool{"through the replica": false, "in the database": true} {
		t.Run(name, func(t *testing.T) {
			h, primary := kubehosttest.Offline(t), pgtest.New(t, "fsync=off")
			h.WriteKubeconfig(outOfOrder(t), "")
			h.WriteModel(firstModel)
			primaryURL, standby := database(t, h, primary), primary.Standby(t)
			url := pgtest.JoinHosts(primaryURL, standby.Locate(primaryURL))
			replica := h.Start("-state", url)
			replica.WaitStatus("it has applied the model", func(s host.Status) bool { return len(s.Applications) == 1 })
			require.NoError(t, standby.WaitForReplay(primary))
			standby.Stop()
			h.WriteModel(editedModel)
			replica.WaitStatus("it has applied the edit", func(s host.Status) bool { return len(s.Applications) == 2 })

			primary.Crash()
			require.NoError(t, standby.Resume())
			require.NoError(t, standby.Promote())
			replica.WaitStatus("it names the command", func(s host.Status) bool { return !s.Leader && strings.Contains(s.NotReady, "accept-rollback") })

			h.WriteModel(editedModel + "# Apply this again.\n")
			args := []string{"accept-rollback", "-data", h.DataDir}
			if usesDatabase {
				args = append(args, "-state", url)
			}
			for _, expected := range []string{"accepted the rollback", "has no pending rollback"} {
				result := h.Run(args...)
				require.Zero(t, result.Code, result.Stderr)
				require.Contains(t, result.Stdout, expected)
			}
			replica.WaitStatus("it leads, with the edit", func(s host.Status) bool { return s.Leader && len(s.Applications) == 2 })
			replica.Signal(syscall.SIGTERM)
			require.Contains(t, replica.Wait().Stderr, "the database was rolled back")
		})
	}
}
