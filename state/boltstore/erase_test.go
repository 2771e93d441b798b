package boltstore

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

func TestClosedFileHasNoSecretThatWasChangedOrRemoved(t *testing.T) {
	ctx, path, apps := t.Context(), newPath(t), applications(200)
	s := open(t, path)
	apps[0].Spec.SecretEnv = map[string]state.Secret{"KEY": state.NewSecret("changed-secret")}
	apps[199].Spec.SecretEnv = map[string]state.Secret{"KEY": state.NewSecret("removed-secret")}
	require.NoError(t, s.SetApplications(ctx, apps))
	apps[0].Spec.SecretEnv["KEY"] = state.NewSecret("current-secret")
	require.NoError(t, s.SetApplications(ctx, apps[:199]))
	want, err := s.Applications(ctx)
	require.NoError(t, err)
	require.NoError(t, s.Close())

	file := readFile(t, path)
	for secret, kept := range map[string]bool{"changed-secret": false, "removed-secret": false, "current-secret": true} {
		assert.Equal(t, kept, bytes.Contains(file, []byte(secret)), secret)
	}
	got, err := open(t, path).Applications(ctx)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
