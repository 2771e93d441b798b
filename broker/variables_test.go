package broker_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

func TestOnlyTheGivenVariablesAreExpanded(t *testing.T) {
	holding := func(text string) state.Spec {
		return state.Spec{
			Command: []string{"db", text}, Readiness: &state.Probe{Command: []string{text}}, Liveness: &state.Probe{Command: []string{text}},
			Env: map[string]string{"A": text, "B": "b"}, SecretEnv: map[string]state.Secret{"S": state.NewSecret(text)},
			Ports:   []state.Port{{Number: 80}, {Number: 8080}},
			Storage: map[string]state.StorageSpec{"my-data": {}},
		}
	}
	variables := broker.UnitVariables(holding(""),
		func(declared uint16) uint16 { return declared + 1 },
		func(storage string) string { return "/$(PORT)/" + storage })
	assert.Equal(t, broker.Variables{"PORT": "81", "PORT_80": "81", "PORT_8080": "8081", "STORAGE_MY_DATA": "/$(PORT)/my-data"}, variables)

	const others = "$PORT ${PORT} $(port) $(PORT $(PORT_9) $(B) $$(B) $(STORAGE_OTHER) $$ $(date +%s) $"
	for text, want := range map[string]string{
		"$(PORT):$(PORT_8080)$(PORT_80)": "81:808181",
		"$(STORAGE_MY_DATA)/a":           "/$(PORT)/my-data/a",
		"$$(PORT) $$$(PORT)":             "$(PORT) $$(PORT)",
		"$(echo $(PORT))":                "$(echo 81)",
		others:                           others,
	} {
		spec := holding(text)
		expanded := variables.Expand(spec)
		assert.Equal(t, holding(want), expanded)
		assert.Equal(t, want, expanded.SecretEnv["S"].Reveal())
		assert.Equal(t, holding(text), spec, "the original was changed")
	}
}
