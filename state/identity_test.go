package state_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/state"
)

func TestApplicationNameErrorsGiveTheRule(t *testing.T) {
	for name, want := range map[string]string{
		"web": "", "web2": "", "my-2nd-app": "", strings.Repeat("a", 63): "",
		"":                      "must not be empty",
		strings.Repeat("a", 64): "must be at most 63 characters",
		"Web":                   `application "Web": name must be lower case`,
		"my_app":                "only letters, digits and single inner hyphens",
		"a--b":                  "only letters, digits and single inner hyphens",
		"web-":                  "only letters, digits and single inner hyphens",
		"web\n":                 "only letters, digits and single inner hyphens",
		"../web":                "only letters, digits and single inner hyphens",
		"2web":                  "must start with a letter",
		"app-1":                 "must have a letter in each part",
	} {
		assertRule(t, state.ValidateApplicationName(name), want)
	}
}

func TestUIDsAndHoldsAreLabels(t *testing.T) {
	for _, good := range []string{"1", "a-1", string(state.NewUID()), strings.Repeat("a", 63)} {
		assertRule(t, state.UID(good).Validate(), "")
		assertRule(t, state.Hold(good).Validate(), "")
	}
	for _, bad := range []string{"", "A", "-a", "a-", "a/b", "..", strings.Repeat("a", 64)} {
		assertRule(t, state.UID(bad).Validate(), fmt.Sprintf("UID %q: must be 1 to 63", bad))
		assertRule(t, state.Hold(bad).Validate(), fmt.Sprintf("hold %q: must be 1 to 63", bad))
	}
	assert.NotEqual(t, state.NewUID(), state.NewUID())
}

func TestModelNeedsANameAndTwoPlainUUIDs(t *testing.T) {
	a, b := state.NewUID(), state.NewUID()
	good := state.Model{Name: "shop", UUID: a, ControllerUUID: b}
	assertRule(t, good.Validate(), "")
	assert.Equal(t, state.Ref{UID: a, Name: "shop"}, good.Ref())
	assert.Equal(t, "model-"+string(a), good.Tag().String())
	assert.Equal(t, "controller-"+string(b), good.ControllerTag().String())

	assertRule(t, state.Model{Name: "Shop", UUID: a, ControllerUUID: b}.Validate(), `model name "Shop"`)
	for _, bad := range []state.UID{"", "x" + a, a + "\n", "ABCDEF00" + a[8:]} {
		assertRule(t, state.Model{Name: "shop", UUID: bad, ControllerUUID: b}.Validate(), "model UUID")
		assertRule(t, state.Model{Name: "shop", UUID: a, ControllerUUID: bad}.Validate(), "controller UUID")
	}
}

func TestNoInputMakesANamesConstructorPanic(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-c][a-c0-2/\n-]{0,6}`), rapid.StringMatching(`[a-z]{60,66}`))
	ordinals := rapid.OneOf(rapid.Int(), rapid.SampledFrom([]int{-1, 0, math.MaxInt, math.MinInt}))
	rapid.Check(t, func(t *rapid.T) {
		name, ordinal := text.Draw(t, "name"), ordinals.Draw(t, "ordinal")
		tag, err := state.UnitTag(name, ordinal)
		if state.ValidateApplicationName(name) == nil && ordinal >= 0 {
			require.NoError(t, err)
			require.Equal(t, fmt.Sprintf("%s/%d", name, ordinal), tag.Id())
		} else {
			require.ErrorIs(t, err, errors.NotValid)
		}

		model := state.Model{Name: name, UUID: state.UID(name), ControllerUUID: state.UID(name)}
		require.ErrorIs(t, model.Validate(), errors.NotValid)
		require.Equal(t, name, model.Tag().Id())
		require.Equal(t, name, model.ControllerTag().Id())
	})
}

func TestValuesPrintForPeople(t *testing.T) {
	for want, value := range map[string]fmt.Stringer{
		"web (5f0c2a1e)":     state.Ref{UID: "5f0c2a1e-0000", Name: "web"},
		"web (7)":            state.Ref{UID: "7", Name: "web"},
		"8080/tcp":           state.Port{Number: 8080},
		"0B":                 state.Size(0),
		"1025B":              state.KiB + 1,
		"1536MiB":            state.GiB + 512*state.MiB,
		"5GB":                state.Size(5e9),
		"2PiB":               2 * state.PiB,
		"active":             state.Status{Value: state.StatusActive},
		"error: exit 1":      state.Status{Value: state.StatusError, Message: "exit 1"},
		"[::1]:80":           state.Endpoint{Address: "::1", Port: state.Port{Number: 80}},
		"192.0.2.1:53/udp":   state.Endpoint{Address: "192.0.2.1", Port: state.Port{Number: 53, Protocol: state.UDP}},
		"https://a.example/": state.Endpoint{Address: "192.0.2.1", URL: "https://a.example/"},
	} {
		assert.Equal(t, want, value.String())
	}
}
