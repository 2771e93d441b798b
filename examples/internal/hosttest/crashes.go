//go:build linux || darwin

package hosttest

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

// Crashes kills a host again and again, each time in the middle of an edit.
type Crashes struct {
	Kills int
	Seed  uint64
	// Entries are an application's in the model file, but for its scale,
	// environment and storage. Each line is indented by four spaces.
	Entries func(application string) string
	// Busy is about how long the host takes to act on an edit.
	Busy time.Duration

	// Fill puts data on a filesystem, and Holds checks that it is still there.
	Fill  func(state.ProviderID)
	Holds func(state.ProviderID)
	// Filesystems lists those that exist, tagged or not.
	Filesystems func() []state.ProviderID
	// Down is called after each kill, and Settled once the last edit has been given
	// to a host that stays up, with each application's scale.
	Down    func()
	Settled func(*Running, map[string]int)
}

// edit is a model: the scale and version of each application.
type edit map[string]struct{ scale, version int }

// onRemove says what becomes of the data of each application, by the first part of
// its name.
var onRemove = map[string]state.Removal{"web": state.Keep, "db": state.Keep, "cache": state.Destroy}

func (c Crashes) model(e edit) string {
	text := "model: shop\napplications:"
	for name, app := range e {
		text += fmt.Sprintf("\n  %s:\n%s    scale: %d\n    env: {VERSION: %d, GORACE: atexit_sleep_ms=0}\n    storage: {data: {size: 1MiB, on-remove: %s}}",
			name, c.Entries(name), app.scale, app.version, onRemove[stem(name)])
	}
	if len(e) == 0 {
		text += " {}"
	}
	return text + "\n"
}

func stem(name string) string {
	first, _, _ := strings.Cut(name, "-")
	return first
}

// next changes at least one thing. Most new applications get a new name, since one
// that waits for its predecessor gives the host nothing to do.
func (e edit) next(random *rand.Rand, version int) edit {
	next := edit{}
	for _, name := range slices.Sorted(maps.Keys(onRemove)) {
		if random.IntN(3) > 0 {
			name += fmt.Sprint("-v", version)
		}
		for living := range e {
			if stem(living) == stem(name) {
				name = living
			}
		}
		app, had := e[name]
		if app.scale = random.IntN(3); !had || random.IntN(2) == 0 {
			app.version = version
		}
		if random.IntN(4) > 0 {
			next[name] = app
		}
	}
	if maps.Equal(e, next) {
		return e.next(random, version)
	}
	return next
}

type place struct {
	app     state.UID
	ordinal int
}

// crashRun is what a run remembers from one kill to the next.
type crashRun struct {
	Crashes
	host   *Host
	stored edit
	places map[place]state.ProviderID
	kept   map[state.ProviderID]bool
}

var applied = regexp.MustCompile(`applied \S`)

// Run checks that no acknowledged edit and no kept data is lost, and that nothing
// has leaked once everything is removed.
func (c Crashes) Run(h *Host) {
	var (
		r            = &crashRun{Crashes: c, host: h, stored: edit{}, places: map[place]state.ProviderID{}, kept: map[state.ProviderID]bool{}}
		random       = rand.New(rand.NewPCG(c.Seed, 0))
		acknowledged int
	)
	for round := 1; round <= c.Kills; round++ {
		want := r.stored.next(random, round)
		h.WriteModel(c.model(want))
		process := h.Launch(h.Flags()...)
		// The sleeps are the random moments: some around the write of the edit, a
		// second after the start, and most in the work that follows it.
		if round > 1 && random.IntN(4) == 0 {
			process.WaitOutput(regexp.MustCompile("status page"))
			time.Sleep(990*time.Millisecond + time.Duration(random.IntN(30))*time.Millisecond)
		} else {
			process.WaitOutput(applied)
			time.Sleep(time.Duration(math.Pow(random.Float64(), 3) * float64(c.Busy)))
		}
		process.Kill()
		acked := applied.MatchString(process.stdout.String())
		if acked {
			acknowledged++
		}
		c.Down()
		r.audit(want, acked, random.IntN(3) == 0)
	}

	h.WriteModel(c.model(r.stored))
	running, scales := h.Start(), map[string]int{}
	for name, app := range r.stored {
		scales[name] = app.scale
	}
	c.Settled(running, scales)
	var released []state.ProviderID
	for _, filesystem := range running.Apply(c.model(nil)).Filesystems {
		released = append(released, filesystem.ID)
	}
	require.Zero(h.t, running.Stop(syscall.SIGTERM).Code)
	require.ElementsMatch(h.t, released, c.Filesystems(), "every filesystem that is left must be listed as released")
	for id := range r.kept {
		require.Contains(h.t, released, id)
		c.Holds(id)
	}
	h.t.Logf("seed %d: %d kills, %d after the edit was acknowledged; %d filesystems kept", c.Seed, c.Kills, acknowledged, len(r.kept))
}

// audit reads the state file that a killed host has left.
func (r *crashRun) audit(want edit, acked, rotate bool) {
	t := r.host.t
	s, err := boltstore.Open(filepath.Join(r.host.DataDir, "state.db"), store.Config{})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	apps, err := s.Applications(t.Context())
	require.NoError(t, err)

	have := edit{}
	for _, app := range apps {
		if app.Life == state.Alive {
			entry := have[app.Ref.Name]
			entry.scale = app.Workload.Scale
			_, err := fmt.Fscan(strings.NewReader(app.Workload.Spec.Env["VERSION"]), &entry.version)
			require.NoError(t, err)
			have[app.Ref.Name] = entry
		}
		for _, item := range app.Storage {
			if item.Info != nil && item.OnRemove == state.Keep {
				r.see(place{app.Ref.UID, item.Slot.Ordinal}, item.Info.ProviderID)
			}
		}
	}
	require.True(t, maps.Equal(have, want) || !acked && maps.Equal(have, r.stored),
		"the state file has %v, after an edit from %v to %v (acknowledged: %t)", have, r.stored, want, acked)
	r.stored = have
	if rotate {
		require.NoError(t, s.RotateOperatorPassword(t.Context()))
	}
}

func (r *crashRun) see(at place, id state.ProviderID) {
	if earlier, seen := r.places[at]; seen {
		require.Equal(r.host.t, earlier, id, "an ordinal must keep its filesystem")
		r.Holds(id)
		return
	}
	r.places[at], r.kept[id] = id, true
	r.Fill(id)
}
