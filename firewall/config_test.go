package firewall_test

import (
	"context"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
)

func TestBadConfigNamesItsFieldAndRule(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		require.NoError(t, firewall.Config{State: r.Store.Firewall(), Broker: r.Cloud}.Validate())
		for text, spoil := range map[string]func(*firewall.Config){
			"firewall: State must be set":                 func(c *firewall.Config) { c.State = nil },
			"firewall: Broker must be set":                func(c *firewall.Config) { c.Broker = (*brokertest.Fake)(nil) },
			"firewall: Concurrency must not be negative":  func(c *firewall.Config) { c.Concurrency = -1 },
			"firewall: Backoff: Min must not be negative": func(c *firewall.Config) { c.Backoff.Min = -1 },
			`firewall: Hold: hold "A b": must be`:         func(c *firewall.Config) { c.Hold = "A b" },
		} {
			config := r.config
			spoil(&config)
			_, errNew := firewall.New(config)
			for _, err := range []error{config.Validate(), errNew, firewall.Run(t.Context(), config)} {
				require.ErrorIs(t, err, errors.NotValid)
				require.ErrorContains(t, err, text)
			}
		}
	})
}

func TestRunWorksUntilItsContextEnds(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		app := r.add("web", onPorts(80))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, firewall.Run(ctx, r.config))
		require.Error(t, ctx.Err())
		r.converged(app)
	})
}
