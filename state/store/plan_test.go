package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
)

// provisioned is a store whose provisioners run on the fakes, in a synctest bubble.
type provisioned struct {
	fixture
	cloud *brokertest.Fake
	disks *storagetest.Fake
}

func newProvisioned(t *testing.T) provisioned {
	p, quiet := provisioned{newFixture(t), brokertest.NewFake(), storagetest.NewFake()}, slog.New(slog.DiscardHandler)
	for _, run := range []func(context.Context) error{
		func(ctx context.Context) error {
			return units.Run(ctx, units.Config{State: p.Units(), Broker: p.cloud, Logger: quiet})
		},
		func(ctx context.Context) error {
			return firewall.Run(ctx, firewall.Config{State: p.Firewall(), Broker: p.cloud, Logger: quiet})
		},
		func(ctx context.Context) error {
			return storage.Run(ctx, storage.Config{State: p.Storage(), Providers: storage.Registry{"fake": p.disks.Provider()}, Logger: quiet})
		},
	} {
		go func() { assert.NoError(t, run(t.Context())) }()
	}
	return p
}

func (p provisioned) apply(apps ...store.Application) error {
	defer synctest.Wait()
	return p.SetApplications(p.t.Context(), apps)
}

var planNames = []string{"a", "b", "c", "d"}

// sight is what the cloud has, with no help from the store.
type sight struct {
	apps  map[string]brokertest.Objects
	disks []storagetest.Object
}

func (p provisioned) look() sight {
	s := sight{map[string]brokertest.Objects{}, p.disks.Objects()}
	for _, name := range planNames {
		s.apps[name] = p.cloud.Inspect(name)
	}
	return s
}

// done describes what has become of the cloud, in a plan's words.
func done(before, after sight) (changes []string) {
	add := func(happened bool, action store.Action, to string) {
		if happened {
			changes = append(changes, string(action)+" "+to)
		}
	}
	for _, name := range planNames {
		was, now := before.apps[name], after.apps[name]
		add(was.Workload == nil && now.Workload != nil, store.ActionAdd, name)
		add(was.Workload != nil && now.Workload == nil, store.ActionRemove, name)
		add(now.Exposure != nil && (was.Exposure == nil || !was.Exposure.Equal(&now.Exposure.Exposure)), store.ActionExpose, name)
		if was.Workload == nil || now.Workload == nil {
			continue
		}
		add(was.Exposure != nil && now.Exposure == nil, store.ActionUnexpose, name)
		add(was.Workload.Scale != now.Workload.Scale, store.ActionScale, name)
		add(now.Successes > was.Successes, store.ActionRun, name)
		add(len(was.Status.Units) > 0 && len(now.Status.Units) > 0 && was.Status.Units[0].UID != now.Status.Units[0].UID, store.ActionRestart, name)
	}
	for _, was := range before.disks {
		i := slices.IndexFunc(after.disks, func(o storagetest.Object) bool { return o.ID == was.ID })
		add(i < 0, store.ActionDestroy, was.Owner.Name)
		add(i >= 0 && !was.Released && after.disks[i].Released, store.ActionRelease, was.Owner.Name)
		add(i >= 0 && after.disks[i].Size > was.Size, store.ActionGrow, was.Owner.Name)
	}
	return changes
}

// randomModel has "c" as a job, and needs only on earlier names. Nothing that is needed is at
// scale 0, so every edit comes into force. Each value is more often the same than not.
func randomModel(r *rand.Rand) (apps []store.Application) {
	rarely := func() int { return r.IntN(5) / 4 }
	for _, name := range planNames {
		if rarely() > 0 {
			continue
		}
		app := store.Application{Name: name, Scale: 1, Spec: &state.Spec{
			Image: fmt.Sprint("v", rarely()), SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret(fmt.Sprint("s3cret", rarely()))}, Job: name == "c",
		}}
		for _, earlier := range apps {
			if rarely() == 0 {
				app.Spec.Needs = append(app.Spec.Needs, earlier.Name)
			}
		}
		if rarely() == 0 {
			app.Spec.Storage = map[string]state.StorageSpec{"data": {
				Provider: "fake", Size: state.MiB << (r.IntN(12) / 11), OnRemove: []state.Removal{state.Keep, state.Destroy}[r.IntN(2)],
			}}
		}
		if rarely() > 0 {
			app.Spec.Operator = &state.OperatorSpec{Image: "operator"}
		}
		if name != "c" {
			app.Spec.Ports, app.Scale = []state.Port{{Number: uint16(80 + rarely())}}, 1+rarely()
			if r.IntN(3) > 0 {
				app.Exposure = &state.Exposure{Ports: []state.ExposedPort{{Number: uint16(name[0]) + 100*uint16(rarely())}}}
			}
		}
		if name == "d" {
			app.Scale = r.IntN(3)
		}
		apps = append(apps, app)
	}
	return apps
}

func TestPlanIsWhatApplyingThenDoes(t *testing.T) {
	seen := map[store.Action]int{}
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			p, r := newProvisioned(t), rand.New(rand.NewPCG(seed, 0))
			for step := range 8 {
				apps, before, revision := randomModel(r), p.look(), p.disk.revision
				plan, err := p.Plan(t.Context(), apps)
				require.NoError(t, err)
				synctest.Wait()
				require.Equal(t, revision, p.disk.revision, "a plan must write nothing")
				require.NotContains(t, fmt.Sprintf("%+v %s", []store.Change(plan), plan), "s3cret")

				var planned []string
				for _, c := range plan {
					if seen[c.Action]++; c.Action != store.ActionUpdate && c.Action != store.ActionWait && !plan.Refused() {
						planned = append(planned, string(c.Action)+" "+max(c.Storage, c.Application))
					}
				}
				err = p.apply(apps...)
				require.Equal(t, plan.Refused(), err != nil, "seed %d, step %d: %v\n%s", seed, step, err, plan)
				require.ElementsMatch(t, planned, done(before, p.look()), "seed %d, step %d\n%s", seed, step, plan)
				if again, _ := p.Plan(t.Context(), apps); err == nil {
					require.Empty(t, again, "seed %d, step %d", seed, step)
				}
			}
		})
	}
	assert.Len(t, seen, 13, "every action must have been planned: %v", seen)
}

func TestPlanOfARenameSaysWhatBecomesOfTheData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProvisioned(t)
		app := func(name string, size state.Size) store.Application {
			return store.Application{Name: name, Scale: 1, Spec: &state.Spec{Image: "v1", Storage: map[string]state.StorageSpec{
				"data": {Provider: "fake", Size: size, OnRemove: state.Destroy},
			}}}
		}
		require.NoError(t, p.apply(app("db", state.GiB), app("logs", state.GiB), needing("web")))
		require.NoError(t, p.Pause(t.Context(), p.find("web")))
		web := needing("web")
		web.Spec.SecretEnv, web.Exposure = map[string]state.Secret{"A": state.NewSecret("b")}, &state.Exposure{}
		plan, err := p.Plan(t.Context(), []store.Application{app("database", state.GiB), app("logs", state.MiB), web})
		require.NoError(t, err)
		assert.Equal(t, `add      database   1 unit
remove   db         1 unit
destroy  db/data/0  its data is deleted
refuse   logs       storage "data": size cannot change from 1GiB to 1MiB, since storage cannot shrink; the data is untouched
restart  web        secret-env
expose   web        all its ports to anyone
wait     web        an edit is waiting, since it is paused
`, plan.String())
	})
}

func TestPlanSaysWhatAPendingEditDestroysOnceItIsFreed(t *testing.T) {
	f := newFixture(t)
	f.runWeb(data(destroyed), 1)
	waiting := []store.Application{needing("web", "db"), needing("db")}
	f.must(f.SetApplications(t.Context(), waiting))
	plan, err := f.Plan(t.Context(), waiting)
	f.must(err)
	assert.Empty(t, plan)
	plan, err = f.Plan(t.Context(), []store.Application{needing("web")})
	f.must(err)
	assert.Contains(t, plan.String(), "destroy  web/data/0")
}

func TestPlanSaysThatANeedWhichComesBackOnAnotherPortRestartsItsDependant(t *testing.T) {
	f := newFixture(t)
	db := func(port uint16) store.Application {
		app := needing("db")
		app.Spec.Ports = []state.Port{{Number: port}}
		return app
	}
	f.must(f.SetApplications(t.Context(), []store.Application{needing("web", "db"), db(5432)}))
	f.activate("db")
	f.activate("web")
	// The units of web keep their need while this edit waits.
	f.must(f.SetApplications(t.Context(), []store.Application{needing("web", "cache"), needing("cache")}))
	for port, restart := range map[uint16]string{5432: "", 5433: "the port of db"} {
		plan, err := f.Plan(t.Context(), []store.Application{needing("web", "db"), db(port)})
		f.must(err)
		details := map[store.Action]string{}
		for _, change := range plan {
			details[change.Action] = change.Detail
		}
		assert.Equal(t, restart, details[store.ActionRestart], "port %d:\n%s", port, plan)
	}
}
