package sim

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/internal/test/race"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var (
	firstSeed = flag.Uint64("first-seed", 1, "the first seed of the randomised tests")
	seeds     = flag.Uint64("seeds", race.Choose[uint64](50, 200), "how many seeds to simulate")
)

func TestRandomEditsAndFaultsEndInQuiescence(t *testing.T) {
	runSeeds(t, []uint64{0}, func(w *world, random *rand.Rand) provisiontest.World {
		s := &randomHost{world: w, Rand: random}
		s.chooseSetup()
		return s.describe(s.run)
	})
}

// runSeeds simulates the seeds that the flags select, in one shard for each processor. The seed
// selects its provisiontest.RandomConfig.OneIn from callsPerFault.
func runSeeds(t *testing.T, callsPerFault []uint64, build func(*world, *rand.Rand) provisiontest.World) {
	shards, testName := min(uint64(runtime.GOMAXPROCS(0)), *seeds), t.Name()
	for shard := range shards {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			t.Parallel()
			for index := *seeds * shard / shards; index < *seeds*(shard+1)/shards && !t.Failed(); index++ {
				seed := *firstSeed + index
				config := provisiontest.RandomConfig{FirstSeed: seed, Runs: 1, OneIn: callsPerFault[seed%uint64(len(callsPerFault))]}
				provisiontest.Random(t, config, func(t *testing.T, faults *provisiontest.Faults, random *rand.Rand) provisiontest.World {
					return build(newWorld(t, faults), random)
				})
			}
			if t.Failed() {
				t.Logf("repeat seed N with -run %s -first-seed N -seeds 1 -count 20", testName)
			}
		})
	}
}

// randomHost is a host that edits at random, in a world where much goes wrong.
type randomHost struct {
	*world
	*rand.Rand
	// final is the provisioners that run in the end.
	final subset
	// lifts end the conditions that the cloud has been put in.
	lifts []func()
}

func pick[T any](random interface{ IntN(int) int }, from ...T) T { return from[random.IntN(len(from))] }

// sleepRandomly adds odd nanoseconds, which keep the host from acting just as a timer fires.
func sleepRandomly(random *rand.Rand) {
	time.Sleep(time.Duration(1+random.IntN(1000)) + pick(random, 0, 15*time.Millisecond, 100*time.Millisecond, time.Second, settle/2, 2*settle))
}

func (s *randomHost) chooseSetup() {
	// Most hosts end up running everything, though not all along. The others run
	// one subset from first to last.
	if s.subset = withAll; s.IntN(4) == 0 {
		s.subset = subset(1 + s.IntN(withAll))
	}
	if s.IntN(10) == 0 {
		s.resync = time.Minute
	}
	s.batches, s.reopens, s.machines = s.IntN(3) == 0, s.IntN(3) == 0, true
	s.final = s.subset
	s.plantOrphan()
}

func (s *randomHost) run() {
	for range 5 + s.IntN(30) {
		switch n := s.IntN(28); {
		case n < 13:
			s.edit()
		case n < 20:
			s.editStorage()
		case n < 26:
			s.disturb()
		case s.final == withAll:
			s.restartWith(subset(s.IntN(withAll + 1)))
		default:
			s.Crash()
		}
		sleepRandomly(s.Rand)
	}
	if s.IntN(5) == 0 {
		s.removeModel()
		time.Sleep(time.Second)
	}

	s.act("sees the cloud recover", func() {
		for _, lift := range s.lifts {
			lift()
		}
	})
	if s.subset != s.final {
		s.restartWith(s.final)
	}
}

func (s *randomHost) exposure() *state.Exposure {
	return pick(s, nil, nil, openTo(80), openTo(80, clients[0]), openTo(81, clients[1]))
}

func (s *randomHost) edit() {
	name, removal := pick(s, names...), pick(s, state.Keep, state.Destroy)
	switch n := s.IntN(14); {
	case n == 0:
		s.setOperator(pick(s, "10.0.0.1:17070", "10.0.0.2:17070"))
	case n == 1:
		s.rotate()
	case s.want[name] == nil:
		s.set(store.Application{Name: name, Spec: pick(s, spec("v1"), withDisks(spec("v1"), removal)), Scale: s.IntN(3), Exposure: s.exposure()})
	case n < 4:
		s.remove(name)
	case n < 7:
		s.change(name, func(a *store.Application) { a.Scale = s.IntN(3) })
	case n < 9:
		s.change(name, func(a *store.Application) { a.Exposure = s.exposure() })
	case n >= 12 && s.final.has(withEntries):
		s.putEntry(name, pick(s, "a.test", "b.test", ""))
	case n == 9:
		s.change(name, func(a *store.Application) { a.Spec.Image = pick(s, "v1", "v2") })
	default:
		s.change(name, func(a *store.Application) {
			delete(withDisks(a.Spec, removal).Storage, pick(s, "", "files", "disk"))
		})
	}
}

// editStorage edits the storage that belongs to no application.
func (s *randomHost) editStorage() {
	name, removal := pick(s, "logs", "spare"), pick(s, state.Keep, state.Destroy)
	want := s.wantStorage[name]
	if want == nil {
		params := store.StorageParams{Name: name, Request: pick(s, filesystem, backed, volume), Machine: pick(s, "", machine), OnRemove: removal}
		if imports := s.importable(); len(imports) > 0 && s.IntN(3) > 0 {
			params.Request = pick(s, imports...)
		}
		s.addStorage(params)
		return
	}
	switch to := cmp.Or(want.Machine, pick(s, machine, "1")); {
	case s.IntN(3) == 0:
		s.removeStorage(name, removal)
	case want.attachments[to] == "":
		s.attach(name, to)
	default:
		s.detach(name, to)
	}
}

// disturb ignores the fake's errors, which say only that there was nothing to hit.
func (s *randomHost) disturb() {
	name, cloud := pick(s, names...), s.cloud
	condition := pick(s, brokertest.SlowStart, brokertest.SlowStop, brokertest.SlowClose, brokertest.NoAddress)
	drift := pick(s, []struct {
		about string
		do    func() error
	}{
		{"a workload deleted", func() error { return cloud.LoseWorkload(name) }},
		{"a workload edited", func() error { return cloud.EditWorkload(name, func(w *broker.Workload) { w.Spec.Image = "drifted" }) }},
		{"a unit replaced", func() error { return cloud.ReplaceUnit(name, 0) }},
		{"an exposure deleted", func() error { return cloud.LoseExposure(name) }},
		{"an exposure edited", func() error {
			return cloud.EditExposure(name, func(e *state.Exposure) { e.Sources = openTo(80, netip.IPv4Unspecified()).Sources })
		}},
		{"the agent restarted", cloud.RestartAgent},
		{"the agent deleted", cloud.LoseAgent},
		{"the agent's configuration deleted", func() error { s.configLost = true; return cloud.LoseAgentConfig() }},
		{"the watches dropped", func() error { cloud.DropWatches(); return nil }},
		{string(condition), func() error { s.lifts = append(s.lifts, cloud.Impose(pick(s, "", name), condition)); return nil }},
	}...)
	s.act(fmt.Sprintf("sees %s (%s)", drift.about, name), func() { _ = drift.do() })
}
