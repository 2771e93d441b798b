package provisiontest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"testing"
)

// RandomConfig configures [Random]. The zero value works.
type RandomConfig struct {
	// FirstSeed is the seed of the first run, and each further run has the next.
	FirstSeed uint64
	// Runs defaults to 100.
	Runs uint64
	// OneIn is how many calls there are to a fault, on average. By default the seed
	// picks 10, 30 or 100.
	OneIn uint64
	// NoCrashes leaves out the faults that kill or stop the workers, as a test for leaks must.
	NoCrashes bool
}

// Random runs a world once for each seed, with the faults of [Sweep] in calls picked at
// random. They stop when Edits returns. The world should draw its edits from the
// generator that build is given, and only in build, Given and Edits.
//
// A run fails as one of a sweep does, but has no other to compare its end with, so
// Snapshot should check that. Each is a subtest with a name like "seed=17", and the
// first that fails is the last. The seed orders the calls, except for those that fall
// on one nanosecond, so repeat a failure with -count.
func Random(t *testing.T, config RandomConfig, build func(*testing.T, *Faults, *rand.Rand) World) {
	t.Helper()
	for i := range cmp.Or(config.Runs, 100) {
		seed := config.FirstSeed + i
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			oneIn := cmp.Or(config.OneIn, []uint64{10, 30, 100}[random.IntN(3)])
			simulate(t, seed, func(t *testing.T, f *Faults) World { return build(t, f, random) }, func(f *Faults, c call) *kind {
				// A call is picked by its identity, and not by its turn.
				if _, n := c.draw(seed); n%oneIn == 0 {
					from := f.listKinds(c, !config.NoCrashes)
					return from[n/oneIn%uint64(len(from))]
				}
				return nil
			}, func(f *Faults) {
				f.world.Edits()
				f.setFaults(nil)
				f.Logf("FAULTS STOP")
				f.rest()
				f.finish()
			})
		}) {
			return
		}
	}
}
