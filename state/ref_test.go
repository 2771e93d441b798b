package state_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
)

func TestReferenceThatCouldLeaveADirectoryIsRefused(t *testing.T) {
	assert.NoError(t, state.Ref{UID: state.NewUID(), Name: "web"}.ValidateApplication())
	for _, ref := range []state.Ref{{}, {Name: "web"}, {UID: "..", Name: "web"}, {UID: "a", Name: "../web"}} {
		assert.ErrorIs(t, ref.ValidateApplication(), errors.NotValid, "%#v", ref)
	}
}
