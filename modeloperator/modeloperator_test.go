package modeloperator_test

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// logWrites notes the calls that write, and returns a function that takes the notes.
func (r *rig) logWrites() (take func() []call) {
	var writes []call
	r.intercept(func(c call, effect func() error) error {
		if c.writes() {
			writes = append(writes, c)
		}
		return effect()
	})
	return func() (taken []call) {
		r.mu.Lock()
		defer r.mu.Unlock()
		taken, writes = writes, nil
		return taken
	}
}

func TestAgentGetsWhatStateAndTheHostGive(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		password := r.requireSettled()
		agent, model := r.Cloud.InspectAgent(), r.Store.Model()
		require.Equal(r.T, &broker.ModelOperator{
			Image: "agent:1", Pull: r.info.Pull, Port: 17071, DataDir: "/var/lib/chandler", LogDir: "/var/log/chandler",
			ConfigHash: agent.Status.ConfigHash,
		}, agent.Deployment)
		require.Equal(r.T, agentconf.Config{
			Tag: model.Tag(), Model: model.Tag(), Controller: model.ControllerTag(), CACert: caCert,
			DataDir: "/var/lib/chandler", LogDir: "/var/log/chandler", UpgradedToVersion: "1.2.3",
			APIAddresses: r.info.APIAddresses, OldPassword: password,
		}, r.stored())
		require.Equal(r.T, "model.agent.invalid:17071", r.record().Report.Address)

		random, err := base64.StdEncoding.DecodeString(password.Reveal())
		require.NoError(r.T, err)
		require.Len(r.T, random, 18)
	})
}

func TestPasswordIsStoredThenRegisteredThenDeployed(t *testing.T) {
	inBubble(t, func(r *rig) {
		writes := r.logWrites()
		r.start()
		require.Equal(r.T, []call{hold, storeConfig, addPassword, ensureAgent, report}, writes()[:5])
	})
}

func TestNothingIsMadeWithoutProvisioningInfo(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.Rig = pt.New(r.T)
		r.config.Model = r.Store.Model()
		r.start()
		r.requireStatus(state.StatusWaiting, "provisioning info")
		require.Zero(r.T, r.Cloud.Writes())
		require.Empty(r.T, r.record().Holds)

		r.setInfo(func(*state.OperatorInfo) {})
		r.requireSettled()
	})
}

func TestLaterPassesAndHostsWriteNothing(t *testing.T) {
	inBubble(t, func(r *rig) {
		first := r.start()
		r.rotate()
		record, agent, cloudWrites, writes := r.record(), r.Cloud.InspectAgent(), r.Cloud.Writes(), r.logWrites()

		r.Pass(3 * resync)
		slices.Reverse(r.info.APIAddresses)
		r.setInfo(func(*state.OperatorInfo) {})
		r.stop(first)
		require.Equal(r.T, agent, r.Cloud.InspectAgent(), "stopping must leave the agent")
		r.start()

		require.Equal(r.T, []call{ensureAgent}, slices.Compact(writes()))
		require.Equal(r.T, cloudWrites, r.Cloud.Writes())
		require.Equal(r.T, agent, r.Cloud.InspectAgent())
		require.Equal(r.T, record, r.record())
	})
}

func TestChangedInfoRestartsTheAgentOnce(t *testing.T) {
	for name, edit := range map[string]func(*state.OperatorInfo){
		"addresses": func(info *state.OperatorInfo) { info.APIAddresses = []string{"[fd00::1]:17070"} },
		"version":   func(info *state.OperatorInfo) { info.Version = "1.2.4" },
		"image":     func(info *state.OperatorInfo) { info.Image = "agent:2" },
		"pull":      func(info *state.OperatorInfo) { info.Pull.Password = state.NewSecret("another") },
	} {
		subtest(t, name, func(r *rig) {
			r.forbidLockout()
			r.start()
			password := r.requireSettled()
			r.setInfo(edit)
			require.Equal(r.T, password, r.requireSettled())
			agent := r.Cloud.InspectAgent()
			require.Equal(r.T, 2, agent.Starts)
			require.Equal(r.T, r.info.Image, agent.Deployment.Image)
			require.Equal(r.T, r.info.Pull, agent.Deployment.Pull)
			require.Equal(r.T, r.info.Version, r.stored().UpgradedToVersion)
		})
	}
}

func TestChangedHostConfigRestartsTheAgentOnce(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.stop(r.start())
		password := r.requireSettled()
		r.config.Port, r.config.Command, r.config.DataDir, r.config.LogDir = 9000, []string{"agent", "$(PORT)"}, "/data", "/log"
		r.config.CACert += caCert
		r.start()

		require.Equal(r.T, password, r.requireSettled())
		agent, config := r.Cloud.InspectAgent(), r.stored()
		require.Equal(r.T, 2, agent.Starts)
		require.Equal(r.T, r.config.Command, agent.Deployment.Command)
		require.Equal(r.T, "model.agent.invalid:9000", r.record().Report.Address)
		require.Equal(r.T, []string{"/data", "/log", r.config.CACert}, []string{config.DataDir, config.LogDir, config.CACert})
	})
}

func TestLayoutOfTheStoredConfigurationRestartsNothing(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		writes := r.Cloud.Writes()
		r.storeText("\uFEFF" + strings.ReplaceAll(r.storedText()+"# a note\n", "\n", "\r\n"))
		require.Equal(r.T, writes, r.Cloud.Writes())
		require.Equal(r.T, 1, r.starts())
		r.requireStatus(state.StatusRunning, "")
	})
}

func TestAgentThatReadAChangeIsRestartedWhenItIsUndone(t *testing.T) {
	subtest(t, "in State", func(r *rig) {
		r.setAddress("a.example:1")
		r.start()
		r.failing(ensureAgent)
		r.setAddress("b.example:1")
		r.Must(r.Cloud.RestartAgent())
		r.setAddress("a.example:1")
		r.repair()
		r.requireSettled()
	})
	subtest(t, "in the cloud", func(r *rig) {
		r.stop(r.start())
		r.editStored(func(c *agentconf.Config) { c.APIAddresses = []string{"wrong.example:1"} })
		r.Must(r.Cloud.RestartAgent())
		r.start()
		r.requireSettled()
	})
}

func TestUnknownKeysAndValuesAreKept(t *testing.T) {
	inBubble(t, func(r *rig) {
		const unknown = "future:\n  depth: 3\n"
		r.start()
		r.editStored(func(c *agentconf.Config) { c.Values = map[string]string{"THEIRS": "kept"} })
		r.storeText(r.storedText() + unknown)
		r.setAddress("10.0.0.9:17070")
		r.rotate()
		r.requireSettled()
		require.Contains(r.T, r.storedText(), unknown)
		require.Equal(r.T, "kept", r.stored().Values["THEIRS"])
	})
}

func TestEmptyValuesAreNeitherAddedNorDropped(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		require.NotContains(r.T, r.storedText(), "values")
		edited := r.storedText() + "values: {}\n"
		r.storeText(edited)
		r.requireSettled()
		require.Equal(r.T, edited, r.storedText())
	})
}

func TestDeletedOrEditedDeploymentIsRestored(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.forbidLockout()
		r.start()
		password, want := r.requireSettled(), r.Cloud.InspectAgent().Deployment
		r.Must(r.Cloud.LoseAgent())
		require.Equal(r.T, password, r.requireSettled())
		require.Equal(r.T, 2, r.starts())

		r.Must(r.Cloud.EditAgent(func(d *broker.ModelOperator) { d.Image = "other:1" }))
		require.Equal(r.T, password, r.requireSettled())
		require.Equal(r.T, want, r.Cloud.InspectAgent().Deployment)
	})
}

func TestStatusFollowsTheAgent(t *testing.T) {
	inBubble(t, func(r *rig) {
		start := r.impose(brokertest.SlowStart)
		r.start()
		r.requireStatus(state.StatusAllocating, "")
		start()
		r.requireSettled()

		r.Must(r.Cloud.SetAgentStatus(state.Status{Value: state.StatusBlocked, Message: "no room", Data: map[string]string{"node": "n1"}}))
		r.requireStatus(state.StatusBlocked, "no room")
		require.Equal(r.T, map[string]string{"node": "n1"}, r.record().Report.Status.Data)
		r.Must(r.Cloud.CrashAgent())
		r.requireStatus(state.StatusError, "crashed")
		r.Must(r.Cloud.RestartAgent())
		r.requireSettled()
	})
}

func TestRefusedDeploymentWaitsForAChange(t *testing.T) {
	inBubble(t, func(r *rig) {
		repair := r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureModelOperator, Err: errors.NotSupportedf("this image")})
		r.start()
		r.requireStatus(state.StatusError, "this image not supported")
		repair()
		r.Pass(10 * retry)
		require.Zero(r.T, r.starts())
		r.setInfo(func(info *state.OperatorInfo) { info.Image = "agent:2" })
		r.requireSettled()
	})
}

func TestHungCallTimesOutAndIsRetried(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.config.Timeout = time.Minute
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.StoreAgentConfig, Mode: brokertest.Hang, Times: 1})
		r.config.State, r.config.Broker = r.Store.ModelOperator(), r.Cloud
		r.Own(modeloperator.New(r.config))
		r.Pass(time.Minute)
		r.requireStatus(state.StatusError, "deadline exceeded")
		r.Pass(retry)
		r.requireSettled()
	})
}

func TestChangeWhileTheCloudsWatchIsDownIsFound(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		r.failing(watchAgent)
		r.Do(r.Cloud.DropWatches)
		r.Must(r.Cloud.LoseAgent())
		r.Must(r.Cloud.LoseAgentConfig())
		r.Pass(10 * retry)
		require.Nil(r.T, r.Cloud.InspectAgent().Deployment)
		r.repair()
		r.requireSettled()
	})
}

func TestChangeWhileStatesWatchIsDownIsFound(t *testing.T) {
	inBubble(t, func(r *rig) {
		ending := endingState{r.Store.ModelOperator(), make(chan struct{})}
		r.config.State, r.config.Broker = ending, r.Cloud
		r.Own(modeloperator.New(r.config))
		r.Do(func() { ending.end <- struct{}{} })
		r.setAddress("10.0.0.9:17070")
		require.Equal(r.T, 1, r.starts())
		r.Pass(retry)
		r.requireSettled()
	})
}

func TestRemovingTheModelRemovesTheAgent(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		stop := r.impose(brokertest.SlowStop)
		r.failing(deleteAgent)
		r.removeModel()
		r.requireStatus(state.StatusError, "deleting agent")
		r.repair()
		r.Pass(time.Minute)
		r.requireStatus(state.StatusWaiting, "removing")
		stop()
		r.requireRemoved()
	})
}

func TestWriteThatLandsAfterRemovalIsUndone(t *testing.T) {
	for _, late := range []brokertest.Call{brokertest.StoreAgentConfig, brokertest.EnsureModelOperator} {
		subtest(t, string(late), func(r *rig) {
			r.config.Settle = time.Minute
			r.Cloud.Inject(brokertest.Fault{Call: late, Mode: brokertest.LandLate, Delay: 50 * time.Second})
			r.start()
			r.removeModel()
			r.Pass(55 * time.Second)
			r.requireStatus(state.StatusWaiting, "removing")
			r.Pass(10 * time.Second)
			r.requireRemoved()
		})
	}
}

func TestAgentWithNoModelIsReportedAndLeft(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.stop(r.start())
		r.removeModel()
		r.Must(r.Store.ForceHoldOff(r.T.Context(), r.Store.Model().Ref(), "modeloperator"))
		agent := r.Cloud.InspectAgent()
		require.Contains(r.T, printed(r.start().Report()), "orphan")
		require.Equal(r.T, agent, r.Cloud.InspectAgent())
	})
}

func TestRunEndsWithItsContext(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.config.State, r.config.Broker = r.Store.ModelOperator(), r.Cloud
		ctx, cancel := context.WithTimeout(r.T.Context(), time.Minute)
		defer cancel()
		require.NoError(r.T, modeloperator.Run(ctx, r.config))
		r.requireSettled()
	})
}

func TestBadConfigIsRefusedByName(t *testing.T) {
	records, err := store.New(store.Config{})
	require.NoError(t, err)
	for text, spoil := range map[string]func(*modeloperator.Config){
		"State must be set":    func(c *modeloperator.Config) { c.State = nil },
		"Broker must be set":   func(c *modeloperator.Config) { c.Broker = (*brokertest.Fake)(nil) },
		"CACert must be a PEM": func(c *modeloperator.Config) { c.CACert = "text" },
		"private key":          func(c *modeloperator.Config) { c.CACert += "-----BEGIN EC PRIVATE KEY-----\n" },
		"DataDir":              func(c *modeloperator.Config) { c.DataDir = "data" },
		"LogDir":               func(c *modeloperator.Config) { c.LogDir = "log" },
		"Model":                func(c *modeloperator.Config) { c.Model.UUID = "1" },
		"Command":              func(c *modeloperator.Config) { c.Command = []string{""} },
		"Backoff":              func(c *modeloperator.Config) { c.Backoff.Min = -1 },
	} {
		config := modeloperator.Config{State: records.ModelOperator(), Broker: brokertest.NewFake(), Model: records.Model(), CACert: caCert}
		spoil(&config)
		err := modeloperator.Run(t.Context(), config)
		require.ErrorIs(t, err, errors.NotValid, text)
		require.ErrorContains(t, err, text)
	}
}
