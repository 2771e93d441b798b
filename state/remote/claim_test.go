package remote_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
)

func TestClaimHoldsOnlyANewRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		ctx, logins, c := t.Context(), openTable(t, s), newClient(t, "", srv)
		claimer := c.Resources[state.Credentials, []int]("logins").(provision.Claimer[state.Credentials, []int])

		ref := logins.put("new", "root")
		record, claimed := claimer.Claim(ctx, ref, "agent")
		require.True(t, claimed)
		assert.Equal(t, []state.Hold{"agent"}, record.Holds)
		assert.Equal(t, logins.getRecord(ref), record)

		for name, prepare := range map[string]func(state.Ref) error{
			"held":   func(ref state.Ref) error { return logins.Hold(ctx, ref, "other") },
			"paused": func(ref state.Ref) error { return s.Pause(ctx, ref) },
			"reported": func(ref state.Ref) error {
				return logins.Report(ctx, ref, state.Report[[]int]{Generation: 1, Status: state.Status{Value: state.StatusActive}})
			},
		} {
			ref := logins.put(name, "root")
			require.NoError(t, prepare(ref))
			_, claimed := claimer.Claim(ctx, ref, "agent")
			assert.False(t, claimed, name)
			assert.NotContains(t, logins.getRecord(ref).Holds, state.Hold("agent"), name)
		}

		_, claimed = claimer.Claim(ctx, state.Ref{UID: state.NewUID(), Name: "absent"}, "agent")
		assert.False(t, claimed)

		srv.grants.Store("narrow", remote.Grant{Store: s, Agent: "narrow", Kinds: []string{"other"}})
		ref = logins.put("forbidden", "root")
		_, claimed = newClient(t, "narrow", srv).resources.(provision.Claimer[state.Credentials, []int]).Claim(ctx, ref, "agent")
		assert.False(t, claimed)
		assert.Empty(t, logins.getRecord(ref).Holds)
	})
}
