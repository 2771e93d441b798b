package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
)

func TestNeedReferencesAreFoundInEveryExpandedField(t *testing.T) {
	spec := state.Spec{
		Needs:       []string{"job-queue"},
		Command:     []string{"$(A_HOST):$(A_PORT)", "$(A_HOST)", "$(PORT) $(PORT_80) $$(ESCAPED_HOST) $(lower_HOST) $(B_PORT_70000) $(STORAGE_HOST)"},
		Init:        [][]string{{"$(C_HOST)"}},
		Readiness:   &state.Probe{Command: []string{"$(D_PORT_1)"}},
		Env:         map[string]string{"URL": "$(JOB_QUEUE_PORT_15672)"},
		SecretFiles: map[string]state.Secret{"url": state.NewSecret("$(JOB_QUEUE_HOST)")},
		Storage:     map[string]state.StorageSpec{"host": {}},
	}
	numbered := state.NeedReference{Variable: state.NeedNumberedPortVariable("job-queue", 15672), Application: "job-queue", Port: 15672}
	assert.Equal(t, []state.NeedReference{
		{Variable: "A_HOST", Application: "a"}, {Variable: "A_PORT", Application: "a"}, {Variable: "C_HOST", Application: "c"},
		{Variable: "D_PORT_1", Application: "d", Port: 1}, {Variable: "JOB_QUEUE_HOST", Application: "job-queue"}, numbered,
	}, spec.FindNeedReferences())
	assert.Equal(t, []state.NeedReference{numbered}, spec.FindNeedPorts())
}
