package modeloperator_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
)

func TestStoredPasswordIsReused(t *testing.T) {
	api, old := state.NewSecret("the-api-password"), state.NewSecret("the-old-password")
	for name, c := range map[string]struct{ api, old, want state.Secret }{
		"apipassword": {api: api, want: api},
		"oldpassword": {old: old, want: old},
		"both":        {api: api, old: old, want: api},
	} {
		subtest(t, name, func(r *rig) {
			r.stop(r.start())
			r.editStored(func(config *agentconf.Config) { config.APIPassword, config.OldPassword = c.api, c.old })
			r.start()
			require.Equal(r.T, c.want, r.requireSettled())

			r.forbidLockout()
			r.rotate()
			require.NotContains(r.T, []state.Secret{api, old}, r.requireSettled())
			require.Zero(r.T, r.stored().APIPassword)
		})
	}
}

func TestStateWithAnotherPasswordIsRepaired(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		password, other, view := r.requireSettled(), state.NewSecret("from a backup"), r.Store.ModelOperator()
		r.Must(view.AddPassword(r.T.Context(), other))
		r.Must(view.KeepOnlyPassword(r.T.Context(), other, r.record().PasswordRevision))
		r.Pass(2 * resync)
		require.Equal(r.T, password, r.requireSettled())
		require.Equal(r.T, 1, r.starts())
	})
}

func TestMissingOrCorruptConfigurationIsMadeAnew(t *testing.T) {
	replace := func(old, with string) func(*rig) {
		return func(r *rig) { r.storeText(strings.ReplaceAll(r.storedText(), old, with)) }
	}
	for name, damage := range map[string]func(*rig){
		"missing":        func(r *rig) { r.Must(r.Cloud.LoseAgentConfig()) },
		"empty":          func(r *rig) { r.storeText("") },
		"binary":         func(r *rig) { r.storeText("\x00\xff\xfe") },
		"cut short":      func(r *rig) { r.storeText(r.storedText()[:200]) },
		"oversized":      func(r *rig) { r.storeText(r.storedText() + strings.Repeat("#\n", 1<<19)) },
		"another format": replace("format 2.0", "format 3.0"),
		"no password":    replace("oldpassword:", "#"),
		"another model's": func(r *rig) {
			replace(string(r.Store.Model().UUID), "11111111-1111-4111-8111-111111111111")(r)
		},
	} {
		subtest(t, name, func(r *rig) {
			r.start()
			old, stop := r.requireSettled(), r.impose(brokertest.SlowStop)
			damage(r)
			require.True(r.T, r.accepts(old), "the agent that still runs must be let in")
			stop()
			require.NotEqual(r.T, old, r.requireSettled())
			require.Equal(r.T, r.Store.Model().Tag(), r.stored().Model)
			require.Equal(r.T, 2, r.starts())
		})
	}
}

func TestBothPasswordsAreAcceptedUntilTheAgentRunsWithTheNew(t *testing.T) {
	for _, condition := range []brokertest.Condition{brokertest.SlowStop, brokertest.SlowStart, brokertest.StaleReads} {
		subtest(t, string(condition), func(r *rig) {
			r.forbidLockout()
			r.start()
			old, lift := r.requireSettled(), r.impose(condition)
			r.rotate()
			r.Pass(2 * resync)
			fresh := r.stored().Password()
			require.NotEqual(r.T, old, fresh)
			require.True(r.T, r.accepts(old))
			require.True(r.T, r.accepts(fresh))
			require.NotEqual(r.T, state.StatusRunning, r.record().Report.Status.Value)

			lift()
			require.Equal(r.T, fresh, r.requireSettled())
			require.NotContains(r.T, r.storedText(), old.Reveal())
			require.Equal(r.T, 2, r.starts())
		})
	}
}

func TestOldPasswordOutlivesANewAgentThatCrashes(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		old, start := r.requireSettled(), r.impose(brokertest.SlowStart)
		r.rotate()
		r.Must(r.Cloud.CrashAgent())
		start()
		r.requireStatus(state.StatusError, "crashed")
		require.True(r.T, r.accepts(old))
		r.Must(r.Cloud.RestartAgent())
		require.NotEqual(r.T, old, r.requireSettled())
	})
}

func TestRotationAskedForDuringAnotherGivesAPasswordOfItsOwn(t *testing.T) {
	for _, stuck := range []call{addPassword, ensureAgent, keepOnly} {
		subtest(t, string(stuck), func(r *rig) {
			r.start()
			first := r.requireSettled()
			r.failing(stuck)
			r.rotate()
			r.requireStatus(state.StatusError, errDown.Error())
			second := r.stored().OldPassword
			r.rotate()
			r.forbidLockout()
			r.Pass(retry)
			require.NotContains(r.T, []state.Secret{first, second}, r.requireSettled())
		})
	}
}

func TestAgentIsNotDeployedWhileStateLosesItsPassword(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.intercept(func(c call, effect func() error) error {
			if c == addPassword {
				return nil
			}
			return effect()
		})
		r.start()
		require.Zero(r.T, r.starts())
		r.requireStatus(state.StatusError, "did not converge")
		r.repair()
		r.requireSettled()
	})
}
