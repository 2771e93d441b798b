// Package secrettest stores a secret in each part of a model that can have one, and searches
// stored bytes for those secrets.
package secrettest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// Secrets has a random secret for each location in a model.
type Secrets map[string]state.Secret

// NewKey returns a random key.
func NewKey(t testing.TB) store.Key {
	material := make([]byte, 32)
	rand.Read(material)
	key, err := store.NewKey(material)
	require.NoError(t, err)
	return key
}

func openLogins(t testing.TB, s *store.Store) *store.Table[state.Secret, state.Secret] {
	logins, err := store.Resources[state.Secret, state.Secret](s, "logins")
	require.NoError(t, err)
	return logins
}

// Write replaces the secrets of the last call with new ones, which it returns.
func Write(t testing.TB, s *store.Store) Secrets {
	t.Helper()
	ctx, secrets := t.Context(), Secrets{}
	generate := func(location string) state.Secret {
		secrets[location] = state.NewSecret(rand.Text())
		return secrets[location]
	}
	// Incompressible padding makes PostgreSQL store the record in its TOAST table.
	var padding strings.Builder
	for range 300 {
		padding.WriteString(rand.Text())
	}
	require.NoError(t, s.SetApplications(ctx, []store.Application{{Name: "web", Spec: &state.Spec{
		Image: "web:1", Pull: state.Credentials{Username: "robot", Password: generate("pull password")},
		Env:         map[string]string{"PADDING": padding.String()},
		SecretEnv:   map[string]state.Secret{"TOKEN": generate("variable")},
		SecretFiles: map[string]state.Secret{"token": generate("file")},
	}}}))
	require.NoError(t, s.SetOperatorInfo(ctx, state.OperatorInfo{
		APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent:1", Version: "1.0.0",
		Pull: state.Credentials{Username: "robot", Password: generate("operator's pull password")},
	}))
	logins := openLogins(t, s)
	ref, err := logins.Put(ctx, store.Resource[state.Secret]{Name: "robot", Spec: generate("resource spec")})
	require.NoError(t, err)
	record, _, err := logins.Get(ctx, ref)
	require.NoError(t, err)
	report := state.Report[state.Secret]{
		Generation: record.Generation, Observed: generate("resource output"), SecretEnv: map[string]state.Secret{"LOGIN": generate("resource variable")},
	}
	require.NoError(t, s.Lead(ctx, func(ctx context.Context, term *store.Store) error {
		return openLogins(t, term).Report(ctx, ref, report)
	}))
	return secrets
}

// RequireReadable fails the test unless s returns each secret.
func (secrets Secrets) RequireReadable(t testing.TB, s *store.Store) {
	t.Helper()
	ctx, logins := t.Context(), openLogins(t, s)
	apps, err := s.Applications(ctx)
	require.NoError(t, err)
	operator, _, err := s.ModelOperator().ModelOperator(ctx)
	require.NoError(t, err)
	ref, _, err := logins.Find(ctx, "robot")
	require.NoError(t, err)
	login, _, err := logins.Get(ctx, ref)
	require.NoError(t, err)
	require.Subset(t, valuecodec.ListSecrets([]any{apps, operator, login}), slices.Collect(maps.Values(secrets)))
}

// Find returns the sorted locations of the secrets that data contains, as text or in base64, or
// as either in hexadecimal, which is how PostgreSQL logs bytes.
func (secrets Secrets) Find(data []byte) (locations []string) {
	for _, location := range slices.Sorted(maps.Keys(secrets)) {
		text := []byte(secrets[location].Reveal())
		encoded := base64.StdEncoding.AppendEncode(nil, text)
		if slices.ContainsFunc([][]byte{text, encoded, hex.AppendEncode(nil, text), hex.AppendEncode(nil, encoded)}, func(form []byte) bool {
			return bytes.Contains(data, form)
		}) {
			locations = append(locations, location)
		}
	}
	return locations
}
