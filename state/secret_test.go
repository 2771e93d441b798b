package state_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

const password = "hunter2"

// hidingPlaces are values with the password in them.
func hidingPlaces() []any {
	secret := state.NewSecret(password)
	spec := state.Spec{SecretEnv: map[string]state.Secret{"KEY": secret}, Pull: state.Credentials{Password: secret}}
	type private struct {
		secret  state.Secret
		pointer *state.Secret
		spec    state.Spec
	}
	hidden := private{secret, &secret, spec}
	return []any{secret, &secret, []state.Secret{secret}, spec, &spec, hidden, &hidden}
}

func TestFmtNeverShowsASecret(t *testing.T) {
	for _, value := range hidingPlaces() {
		for verb := range strings.FieldsSeq("%v %+v %#v %s %q %x %d %p %w %10.3s") {
			text := fmt.Sprintf(verb, value)
			assert.NotContains(t, text, password[:3], "%s of %T", verb, value)
			assert.NotContains(t, text, hex.EncodeToString([]byte(password)), "%s of %T", verb, value)
		}
	}
	assert.Equal(t, "[redacted]", fmt.Sprint(state.NewSecret(password)))
}

func TestSlogNeverShowsASecret(t *testing.T) {
	var text, asJSON strings.Builder
	logger := slog.New(slog.NewMultiHandler(slog.NewTextHandler(&text, nil), slog.NewJSONHandler(&asJSON, nil)))
	for _, value := range hidingPlaces() {
		logger.Info("seen", "value", value, slog.Group("group", "value", value))
	}
	for _, out := range []string{text.String(), asJSON.String()} {
		assert.Contains(t, out, "[redacted]")
		assert.NotContains(t, out, password)
	}
}

func TestJSONNeverShowsASecret(t *testing.T) {
	for _, value := range hidingPlaces() {
		data, err := json.Marshal(value)
		require.NoError(t, err)
		assert.NotContains(t, string(data), password)
	}
}

func TestJSONRoundTripFailsRatherThanChangeASecret(t *testing.T) {
	var got state.Secret
	require.NoError(t, json.Unmarshal([]byte(`"hunter2"`), &got))
	assert.Equal(t, password, got.Reveal())

	data, err := json.Marshal(got)
	require.NoError(t, err)
	assertRule(t, json.Unmarshal(data, &got), "store the result of Reveal")
	assertRule(t, json.Unmarshal([]byte(`12345`), &got), "must be a string")
	assert.Equal(t, password, got.Reveal())

	data, err = json.Marshal(state.Secret{})
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &got))
	assert.True(t, got.IsZero())
}

func TestSecretsCompareByTheirText(t *testing.T) {
	secret := state.NewSecret(password)
	assert.True(t, secret == state.NewSecret(strings.Clone(password)))
	assert.False(t, secret == state.NewSecret("other"))
	assert.True(t, state.NewSecret("") == state.Secret{})
	assert.Empty(t, state.Secret{}.Reveal())
}
