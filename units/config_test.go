package units_test

import (
	"context"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/units"
)

func TestBadConfigNamesItsFieldAndRule(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		require.NoError(t, units.Config{State: r.Store.Units(), Broker: r.Cloud}.Validate())
		for text, spoil := range map[string]func(*units.Config){
			"units: State must be set":                 func(c *units.Config) { c.State = nil },
			"units: Broker must be set":                func(c *units.Config) { c.Broker = (*brokertest.Fake)(nil) },
			"units: Concurrency must not be negative":  func(c *units.Config) { c.Concurrency = -1 },
			"units: Backoff: Min must not be negative": func(c *units.Config) { c.Backoff.Min = -1 },
			`units: Hold: hold "A b": must be`:         func(c *units.Config) { c.Hold = "A b" },
		} {
			config := r.config
			spoil(&config)
			_, errNew := units.New(config)
			for _, err := range []error{config.Validate(), errNew, units.Run(t.Context(), config)} {
				require.ErrorIs(t, err, errors.NotValid)
				require.ErrorContains(t, err, text)
			}
		}
	})
}

func TestRunWorksUntilItsContextEnds(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		app := r.add("web", 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, units.Run(ctx, r.config))
		require.Error(t, ctx.Err())
		r.converged(app)
	})
}
