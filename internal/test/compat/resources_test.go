package compat_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// Format 2 locates a secret by another syntax, so the encodings differ.
func TestUnchangedPutOfAFormat2ResourceStartsNoGeneration(t *testing.T) {
	ctx := t.Context()
	s := must(store.Restore(bytes.NewReader(must(os.ReadFile("testdata/format-2/backup.jsonl"))), store.Config{}))
	logins := loginsOf(s)
	ref := must(logins.List(ctx))[0].Ref
	owner, _, err := s.FindApplication(ctx, "api")
	require.NoError(t, err)
	expected, _, err := logins.Get(ctx, ref)
	require.NoError(t, err)
	require.NotZero(t, expected.Spec.Password)

	must(logins.Put(ctx, store.Resource[state.Credentials]{Name: ref.Name, Owner: owner, Required: true, Spec: expected.Spec}))
	actual, _, err := logins.Get(ctx, ref)
	require.NoError(t, err)
	require.Equal(t, expected, actual)
}
