//go:build linux || darwin

package local_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
)

func TestStoreAgentConfigRemovesTheTemporaryFileOfAKilledWrite(t *testing.T) {
	r := newRig(t)
	directory := filepath.Dir(agentconf.Path(r.config.Dir, r.config.Model.Tag()))
	temporary := filepath.Join(directory, ".agent.conf.draft-123")
	require.NoError(t, os.MkdirAll(directory, 0o700))
	require.NoError(t, os.WriteFile(temporary, []byte("a password"), 0o600))
	require.NoError(t, r.StoreAgentConfig(t.Context(), broker.AgentConfig{Data: state.NewSecret("configuration")}))
	require.NoFileExists(t, temporary)
}
