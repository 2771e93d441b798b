package backoff_test

import (
	"flag"
	"math"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker/backoff"
)

func TestDelayGrowsToItsCap(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, test := range map[string]struct {
		policy backoff.Policy
		want   map[int]time.Duration
	}{
		"defaults":  {backoff.Policy{}, map[int]time.Duration{-1: 0, 0: 0, 1: 100 * ms, 2: 200 * ms, 10: 30 * s, math.MaxInt: 30 * s}},
		"factor":    {backoff.Policy{Min: s, Max: 10 * s, Factor: 3}, map[int]time.Duration{1: s, 3: 9 * s, 4: 10 * s}},
		"constant":  {backoff.Policy{Min: s, Factor: 1}, map[int]time.Duration{1: s, math.MaxInt: s}},
		"immediate": {backoff.Policy{Min: s, Immediate: 2}, map[int]time.Duration{1: 0, 2: 0, 3: s, 4: 2 * s}},
		"only Min":  {backoff.Policy{Min: time.Minute}, map[int]time.Duration{1: time.Minute, 9: time.Minute}},
		"only Max":  {backoff.Policy{Max: ms}, map[int]time.Duration{1: ms, 9: ms}},
		"largest":   {backoff.Policy{Max: math.MaxInt64}, map[int]time.Duration{100: math.MaxInt64}},
	} {
		test.policy.Jitter = backoff.NoJitter
		require.NoError(t, test.policy.Validate(), name)
		for failures, want := range test.want {
			require.Equal(t, want, test.policy.Delay(failures), "%s, %d failures", name, failures)
		}
	}
}

func TestJitterSpreadsDelaysEvenAtTheCap(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 100 {
		delay := backoff.Policy{}.Delay(1000)
		require.GreaterOrEqual(t, delay, 24*time.Second)
		require.LessOrEqual(t, delay, 30*time.Second)
		seen[delay] = true
	}
	require.Greater(t, len(seen), 50)
}

func TestDelayStaysInBoundsForAnyPolicy(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	floats := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), backoff.NoJitter, 1}))
	rapid.Check(t, func(t *rapid.T) {
		p := backoff.Policy{
			Min:       time.Duration(rapid.Int64().Draw(t, "min")),
			Max:       time.Duration(rapid.Int64Min(1).Draw(t, "max")),
			Factor:    floats.Draw(t, "factor"),
			Jitter:    floats.Draw(t, "jitter"),
			Immediate: rapid.Int().Draw(t, "immediate"),
		}
		for _, failures := range rapid.SliceOfN(rapid.Int(), 10, 10).Draw(t, "failures") {
			delay := p.Delay(failures)
			require.GreaterOrEqual(t, delay, time.Duration(0))
			require.LessOrEqual(t, delay, p.Max)
		}
	})
}

func TestValidateNamesTheField(t *testing.T) {
	for field, policies := range map[string][]backoff.Policy{
		"Min":       {{Min: -1}, {Min: 2, Max: 1}},
		"Max":       {{Max: -1}},
		"Factor":    {{Factor: 0.5}, {Factor: math.NaN()}},
		"Jitter":    {{Jitter: 1.1}, {Jitter: -0.5}, {Jitter: math.NaN()}},
		"Immediate": {{Immediate: -1}},
	} {
		for _, p := range policies {
			require.ErrorIs(t, p.Validate(), errors.NotValid)
			require.ErrorContains(t, p.Validate(), field)
		}
	}
}
