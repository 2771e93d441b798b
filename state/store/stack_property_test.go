package store_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
)

var stackSeeds = flag.Uint64("stack-seeds", 40, "how many random histories of a stack to try")

// machine is a store that can be reopened, with its provisioners on the fakes. They have no
// resync, so a missed event is never made up for.
type machine struct {
	provisioned
	databases *store.Table[string, struct{}]
	stop      func()
}

func newMachine(t *testing.T) *machine {
	h := &machine{provisioned: provisioned{newFixture(t), brokertest.NewFake(), storagetest.NewFake()}}
	h.start()
	t.Cleanup(func() { h.stop() })
	return h
}

func (h *machine) start() {
	var err error
	h.databases, err = store.Resources[string, struct{}](h.Store, "database")
	require.NoError(h.t, err)
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	quiet, providers := slog.New(slog.DiscardHandler), storage.Registry{"fake": h.disks.Provider()}
	running.Go(func() {
		assert.NoError(h.t, units.Run(ctx, units.Config{State: h.Units(), Broker: h.cloud, Resync: -1, Logger: quiet}))
	})
	running.Go(func() {
		assert.NoError(h.t, firewall.Run(ctx, firewall.Config{State: h.Firewall(), Broker: h.cloud, Resync: -1, Logger: quiet}))
	})
	running.Go(func() {
		assert.NoError(h.t, storage.Run(ctx, storage.Config{State: h.Storage(), Providers: providers, Resync: -1, Logger: quiet}))
	})
	running.Go(func() {
		assert.NoError(h.t, provision.Run(ctx, provision.Config[string, struct{}]{Name: "database", State: h.databases, Driver: database{}, Idempotent: true, Resync: -1, Logger: quiet}))
	})
	h.stop = func() {
		cancel()
		running.Wait()
	}
}

// restartHost reopens the store. After a reboot, the units and mounts have gone too.
func (h *machine) restartHost(reboot bool) {
	h.stop()
	require.NoError(h.t, h.Close())
	if reboot {
		for _, name := range h.cloud.Applications() {
			_ = h.cloud.LoseWorkload(name) // It may have only an exposure.
		}
		h.disks.Reboot()
	}
	h.fixture = h.restart()
	h.start()
}

// database gives its owner the URL that is its spec.
type database struct{}

func (database) Ensure(_ context.Context, p *provision.Pass[string, struct{}]) error {
	p.SecretEnv = map[string]state.Secret{"DATABASE_URL": state.NewSecret(p.Spec)}
	return nil
}

func (database) Delete(context.Context, *provision.Pass[string, struct{}]) (bool, error) {
	return true, nil
}

// history does random things to a machine.
type history struct {
	*machine
	r     *rand.Rand
	last  []store.Application
	size  state.Size
	lifts []func()
	steps []string
}

func (h *history) oneIn(n int) bool { return h.r.IntN(n) == 0 }

func (h *history) note(format string, args ...any) {
	h.steps = append(h.steps, fmt.Sprintf(format, args...))
}

// edit applies a random model. Storage never shrinks, so none is refused. In one that is to
// converge, nothing needs an application of no units.
func (h *history) edit(toConverge bool) {
	if h.oneIn(3) {
		h.size += state.MiB
	}
	h.last = nil
	h.note("edit, with storage of %s:", h.size)
	for _, i := range h.r.Perm(len(planNames)) {
		if h.oneIn(5) {
			continue
		}
		app := store.Application{Name: planNames[i], Scale: min(h.r.IntN(5), 2), Spec: &state.Spec{Image: fmt.Sprint("v", h.r.IntN(2)), Job: h.oneIn(4)}}
		for _, earlier := range h.last {
			if h.oneIn(2) && (earlier.Scale > 0 || !toConverge) {
				app.Spec.Needs = append(app.Spec.Needs, earlier.Name)
			}
		}
		if !h.oneIn(3) {
			attribute := []string{"fake/online", storagetest.GrowOffline}[min(i, 1)]
			app.Spec.Storage = map[string]state.StorageSpec{"data": {
				Provider: "fake", Size: h.size, VolumeBacked: i%2 == 0, Attributes: map[string]string{attribute: "true"},
				OnRemove: []state.Removal{state.Keep, state.Destroy}[h.r.IntN(2)],
			}}
		}
		if app.Spec.Job {
			app.Scale = min(app.Scale, 1)
		} else if app.Spec.Ports = []state.Port{{Number: uint16(100*(i+1) + h.r.IntN(2))}}; h.oneIn(2) {
			app.Exposure = &state.Exposure{}
		}
		h.note("  %s %s job=%t scale=%d needs=%v storage=%d ports=%v exposed=%t",
			app.Name, app.Spec.Image, app.Spec.Job, app.Scale, app.Spec.Needs, len(app.Spec.Storage), app.Spec.Ports, app.Exposure != nil)
		h.last = append(h.last, app)
	}
	h.r.Shuffle(len(h.last), func(i, j int) { h.last[i], h.last[j] = h.last[j], h.last[i] })
	plan, err := h.Plan(h.t.Context(), h.last)
	require.NoError(h.t, err)
	require.NotContains(h.t, plan.String(), "s3cret")
	require.NoError(h.t, h.SetApplications(h.t.Context(), h.last))
}

func (h *history) step() {
	ctx, name := h.t.Context(), planNames[h.r.IntN(len(planNames))]
	switch app, n := h.find(name), h.r.IntN(16); {
	case n < 5:
		h.edit(false)
	case n < 8:
		condition := []brokertest.Condition{brokertest.SlowStart, brokertest.SlowStop, brokertest.SlowJob, brokertest.FailingJob, brokertest.NoQuota}[h.r.IntN(5)]
		h.note("impose %s on %s", condition, name)
		h.lifts = append(h.lifts, h.cloud.Impose(name, condition))
	case n == 8 && len(h.lifts) > 0:
		i := h.r.IntN(len(h.lifts))
		h.note("lift condition %d", i)
		h.lifts[i]()
	case n == 9:
		h.restartHost()
	case app.UID == "":
	case n < 12:
		h.note("pause %s", name)
		require.NoError(h.t, h.Pause(ctx, app))
	case n == 12:
		h.note("resume %s", name)
		require.NoError(h.t, h.Resume(ctx, app))
	case n == 13:
		h.note("restart %s", name)
		if err := h.Restart(ctx, app); !errors.Is(err, errors.NotValid) {
			require.NoError(h.t, err)
		}
	case n == 14:
		h.note("give %s a database", name)
		_, err := h.databases.Put(ctx, store.Resource[string]{Name: name, Owner: app, Required: true, Spec: fmt.Sprint("s3cret", h.r.IntN(2))})
		require.NoError(h.t, err)
	default:
		h.note("crash %s", name)
		if h.cloud.SetUnitStatus(name, 0, state.Status{Value: state.StatusError, Message: "crashed"}) == nil {
			h.lifts = append(h.lifts, func() { _ = h.cloud.ReplaceUnit(name, 0) }) // It may have gone.
		}
	}
}

func (h *history) restartHost() {
	reboot := h.oneIn(2)
	h.note("reopen, reboot=%t", reboot)
	h.machine.restartHost(reboot)
}

func (h *history) settle() {
	synctest.Sleep(time.Hour)
}

// String is for the message of a failure.
func (h *history) String() string {
	lines := slices.Clone(h.steps)
	for _, app := range h.all() {
		lines = append(lines, fmt.Sprintf("%s is %s: %s", app.Ref.Name, app.Life, app.Summary))
	}
	return strings.Join(lines, "\n")
}

func (h *history) requireConverged() {
	require.Len(h.t, h.all(), len(h.last), "%s", h)
	for _, want := range h.last {
		status, have := h.get(h.find(want.Name)), h.cloud.Inspect(want.Name)
		require.True(h.t, status.Live(), "%s\n%s", want.Name, h)
		require.NoError(h.t, h.WaitLive(h.t.Context(), status.Ref))
		require.Equal(h.t, h.given(want.Name).Spec, &have.Workload.Spec, "%s", h)
		require.Equal(h.t, h.given(want.Name).Needs, have.Workload.Needs, "%s", h)
		require.Len(h.t, have.Workload.Spec.SecretEnv, len(status.Resources), "%s", h)
		have.Workload.Spec.Env, have.Workload.Spec.SecretEnv = nil, nil
		require.Equal(h.t, want.Spec, &have.Workload.Spec, "%s", h)
		require.Equal(h.t, want.Scale, have.Workload.Scale, "%s", h)
		require.Equal(h.t, want.Exposure != nil, have.Exposure != nil, "%s", h)
		for _, mount := range have.Workload.Mounts {
			require.Equal(h.t, h.size, mount.Filesystem.Size, "%s", h)
		}
	}
}

func TestStackConvergesAfterAnyHistory(t *testing.T) {
	for seed := range *stackSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := &history{machine: newMachine(t), r: rand.New(rand.NewPCG(seed, 0)), size: state.MiB}
				h.edit(false)
				var mirror statusMirror
				for range 20 {
					if !h.oneIn(4) {
						synctest.Wait()
						mirror.update(h.fixture)
					}
					h.step()
				}
				if h.edit(true); h.oneIn(2) {
					synctest.Wait()
					h.restartHost()
				}
				for _, lift := range h.lifts {
					lift()
				}
				for _, app := range h.last {
					require.NoError(t, h.Resume(t.Context(), h.find(app.Name)))
				}
				h.settle()
				h.requireConverged()
				mirror.update(h.fixture)

				require.NoError(t, h.apply())
				h.settle()
				require.Empty(t, h.all(), "%s", h)
				require.Empty(t, h.cloud.Applications(), "%s", h)
				require.Empty(t, h.disks.Harms(), "%s", h)
				for _, object := range h.disks.Objects() {
					require.True(t, object.Released, "%s\n%s", object.Owner, h)
				}
			})
		})
	}
}
