package units_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestWorkloadFollowsEachPartOfItsSpec(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		app := r.add("web", 2)
		r.start()
		r.converged(app)
		for _, edit := range []func(*state.Spec){
			func(s *state.Spec) { s.Image = "web:2" },
			func(s *state.Spec) { s.Pull = state.Credentials{Username: "me", Password: state.NewSecret("pw")} },
			func(s *state.Spec) { s.Command = []string{"serve", "$(PORT)"} },
			func(s *state.Spec) { s.Env = map[string]string{"GREETING": "$HOME"} },
			func(s *state.Spec) { s.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("one")} },
			func(s *state.Spec) { s.SecretEnv["TOKEN"] = state.NewSecret("two") },
			func(s *state.Spec) { s.Ports = append(s.Ports, state.Port{Number: 53, Protocol: state.UDP}) },
			func(s *state.Spec) { s.Requests.MilliCPU, s.Limits.Memory = 100, state.GiB },
			func(s *state.Spec) { s.Readiness, s.Liveness = &state.Probe{Path: "/up"}, &state.Probe{} },
			func(s *state.Spec) { s.Stop = state.Stop{Signal: state.SignalInt, Grace: time.Minute} },
			func(s *state.Spec) { s.Env = nil },
		} {
			before := r.report(app).Units[0].UID
			r.editSpec(app, edit)
			r.converged(app)
			require.NotEqual(t, before, r.report(app).Units[0].UID)
		}
	})
}

func TestScaleIsFollowedAndZeroKeepsTheService(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", 1)
		for _, scale := range []int{3, 2, 0, 1} {
			r.scale(app, scale)
			r.converged(app)
			require.Equal(t, []string{"web.service.invalid"}, r.report(app).Addresses)
		}
	})
}

func TestApplicationWaitsForASpec(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.Record(store.Application{Name: "web", Scale: 1})
		r.shows(app, state.StatusWaiting, "spec")
		require.Empty(t, r.Cloud.Applications())
		require.Empty(t, r.Status(app).Workload.Holds)

		r.Must(r.Store.SetSpec(t.Context(), app, *pt.Spec()))
		r.converged(app)
	})
}

func TestUnitStartsOnceItsFilesystemIsReadyAndIsReportedInFull(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var mounts []state.Mount
		r.afterRead = func(_ state.Ref, w *state.Workload) {
			w.Spec.Storage = map[string]state.StorageSpec{"data": {Provider: "loop", Size: state.MiB, Path: "/data", ReadOnly: true}}
			w.Mounts = mounts
		}
		p := r.start()
		app := r.add("db", 2)
		r.shows(app, state.StatusWaiting, "0 of 2 units ready")

		workertest.CleanStop(t, p)
		mounts = []state.Mount{{Storage: "data", Filesystem: state.StorageInfo{
			ProviderID: "fs-0", Size: 2 * state.MiB, Persistent: true, Volume: "vol-0",
		}}}
		r.start()
		r.shows(app, state.StatusWaiting, "1 of 2 units ready")
		attached := state.Status{Value: state.StatusAttached, Since: time.Now().UTC()}
		require.Equal(t, []state.Unit{{
			ID: "db-0", UID: r.Cloud.Inspect("db").Status.Units[0].UID, Current: true,
			Address: "db-0.unit.invalid", Ports: pt.Spec().Ports,
			Status: state.Status{Value: state.StatusRunning, Since: time.Now().UTC()},
			Filesystems: []state.UnitFilesystem{{
				Storage: "data", ProviderID: "fs-0", Size: 2 * state.MiB, Path: "/data", ReadOnly: true, Status: attached,
				Volume: state.UnitVolume{ProviderID: "vol-0", Size: 2 * state.MiB, Persistent: true, Status: attached},
			}},
		}}, r.report(app).Units)
	})
}

func TestApplicationHasTheStatusOfItsWorstUnit(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", 3)
		for _, step := range []struct {
			ordinal int
			unit    state.Status
			want    state.StatusValue
			text    string
		}{
			{0, state.Status{Value: state.StatusMaintenance, Message: "warming"}, state.StatusWaiting, "2 of 3 units ready (web-0: warming)"},
			{1, state.Status{Value: state.StatusBlocked, Message: "no node"}, state.StatusBlocked, "web-1: no node"},
			{2, state.Status{Value: state.StatusError, Message: "exit status 3"}, state.StatusError, "web-2: exit status 3"},
			{1, state.Status{Value: state.StatusRunning}, state.StatusError, "web-2: exit status 3"},
			{2, state.Status{Value: state.StatusAllocating}, state.StatusWaiting, "1 of 3 units ready"},
			{2, state.Status{Value: state.StatusRunning}, state.StatusWaiting, "2 of 3 units ready"},
			{0, state.Status{Value: state.StatusRunning}, state.StatusActive, ""},
		} {
			r.Must(r.Cloud.SetUnitStatus("web", step.ordinal, step.unit))
			r.shows(app, step.want, step.text)
			require.True(t, step.unit.Equal(r.report(app).Units[step.ordinal].Status))
		}
	})
}

func TestCloudThatCannotMakeUnitsBlocksTheApplication(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		lift := r.Cloud.Impose("web", brokertest.NoQuota)
		r.start()
		app := r.add("web", 1)
		r.shows(app, state.StatusBlocked, "quota")
		r.Do(lift)
		r.converged(app)
	})
}

func TestUnitsOfTheOldSpecDoNotMakeAnApplicationActive(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		// No mount comes, so the old unit runs on and cannot be replaced.
		r.afterRead = func(_ state.Ref, w *state.Workload) {
			if w.Generation > 1 {
				w.Spec.Storage = map[string]state.StorageSpec{"data": {Provider: "loop", Size: state.MiB}}
			}
		}
		r.start()
		app := r.add("web", 1)
		r.editSpec(app, func(s *state.Spec) { s.Image = "web:2" })
		r.shows(app, state.StatusWaiting, "0 of 1 new units ready, 1 old running")
		require.Equal(t, state.StatusRunning, r.report(app).Units[0].Status.Value)
	})
}

func TestStaleReadIsNotTakenForTheNewGeneration(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", 1)
		lift := r.Cloud.Impose("web", brokertest.StaleReads)
		r.editSpec(app, func(s *state.Spec) { s.Image = "web:2" })
		r.shows(app, state.StatusWaiting, "applying")
		require.EqualValues(t, 1, r.report(app).Applied)
		r.Do(lift)
		r.converged(app)
	})
}

func TestTerminatingUnitIsListedButDoesNotCount(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		lift := r.Cloud.Impose("web", brokertest.SlowStop)
		r.start()
		app := r.add("web", 2)
		r.scale(app, 1)
		r.shows(app, state.StatusActive, "")
		require.Len(t, r.report(app).Units, 2)
		require.Equal(t, state.StatusTerminated, r.report(app).Units[1].Status.Value)

		r.scale(app, 2)
		r.shows(app, state.StatusWaiting, "1 of 2 units ready")
		r.Do(lift)
		r.converged(app)
	})
}

func TestUnitReplacedUnderTheSameNameIsANewUnit(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", 2)
		before := r.report(app)
		r.Pass(time.Hour)
		r.Must(r.Cloud.ReplaceUnit("web", 0))

		after := r.report(app)
		require.Equal(t, before.Units[0].ID, after.Units[0].ID)
		require.NotEqual(t, before.Units[0].UID, after.Units[0].UID)
		require.Equal(t, time.Now().UTC(), after.Units[0].Status.Since)
		require.Equal(t, before.Units[1], after.Units[1])
		require.Equal(t, before.Status, after.Status)
	})
}

func TestOperatorIsReportedApart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		app := r.add("web", 1)
		operator := func(value state.StatusValue, text string) {
			t.Helper()
			r.RequireStatus(r.report(app).Operator, value, text)
		}
		operator("", "")

		lift := r.Cloud.Impose("web", brokertest.StaleReads)
		r.editSpec(app, func(s *state.Spec) { s.Operator = &state.OperatorSpec{Image: "operator:1"} })
		operator(state.StatusWaiting, "operator")
		r.Do(lift)
		operator(state.StatusRunning, "")

		r.Must(r.Cloud.SetOperatorStatus("web", state.Status{Value: state.StatusError, Message: "exit status 2"}))
		operator(state.StatusError, "exit status 2")
		r.converged(app)

		r.Must(r.Cloud.SetOperatorStatus("web", state.Status{}))
		operator(state.StatusTerminated, "")
		workertest.CleanStop(t, p)
		r.start()
		operator(state.StatusTerminated, "")

		r.Must(r.Cloud.SetOperatorStatus("web", state.Status{Value: state.StatusRunning}))
		r.editSpec(app, func(s *state.Spec) { s.Operator = nil })
		operator(state.StatusTerminated, "")
	})
}

func TestDriftIsPutBack(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		app := r.add("web", 2)
		r.Must(r.Cloud.EditWorkload("web", func(w *broker.Workload) { w.Scale = 5 }))
		r.converged(app)
		r.Must(r.Cloud.EditWorkload("web", func(w *broker.Workload) { w.Spec.Image = "other" }))
		r.converged(app)
		r.Must(r.Cloud.LoseWorkload("web"))
		r.converged(app)
	})
}

// restless gives the same facts in another order, and with other times, each read.
type restless struct{ *brokertest.Fake }

func (b restless) Workload(ctx context.Context, app state.Ref) (broker.WorkloadStatus, bool, error) {
	status, found, err := b.Fake.Workload(ctx, app)
	status.Addresses = append(status.Addresses, "second.invalid")
	for i := range status.Units {
		status.Units[i].Status.Since = time.Now()
	}
	if b.Calls(brokertest.Workload)%2 == 0 {
		slices.Reverse(status.Units)
		slices.Reverse(status.Addresses)
	}
	return status, found, err
}

func TestSecondPassWritesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker, r.config.Resync = restless{r.Cloud}, time.Minute
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Application: "failing"})
		p := r.start()
		app := r.add("web", 3)
		r.add("failing", 1)
		r.Record(store.Application{Name: "bare"})
		r.Must(r.Cloud.SetUnitStatus("web", 1, state.Status{Value: state.StatusError, Message: strings.Repeat("é\n\x00\xff", 2000)}))
		before, writes, reads := r.report(app), r.Writes(), r.Cloud.Calls(brokertest.Workload)

		r.Pass(5 * time.Minute)
		workertest.CleanStop(t, p)
		r.start()
		require.Greater(t, r.Cloud.Calls(brokertest.Workload), reads+5)
		require.Equal(t, writes, r.Writes())
		require.Equal(t, before, r.report(app))
	})
}

func TestIdleProvisionerMakesNoCalls(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.add("web", 1)
		reads := r.State.Calls(pt.Read)
		require.LessOrEqual(t, reads, 3, "one pass for the record, which is read again once it is held, and one for the cloud's echo")
		r.Pass(time.Hour)
		require.Equal(t, reads, r.State.Calls(pt.Read))
	})
}
