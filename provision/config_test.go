package provision_test

import (
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestBadConfigIsRefusedByTheNameOfItsField(t *testing.T) {
	type config = provision.Config[string, string]
	good := config{Name: "things", State: &rig{}, Driver: &rig{}}
	require.NoError(t, good.Validate())
	for _, c := range []struct {
		field string
		spoil func(*config)
	}{
		{"Name", func(c *config) { c.Name = "" }},
		{"State", func(c *config) { c.State = nil }},
		{"State", func(c *config) { c.State = (*rig)(nil) }},
		{"Driver", func(c *config) { c.Driver = (*rig)(nil) }},
		{"Watches[1]", func(c *config) { c.Watches = []reconcile.Watch[state.Ref]{c.State.Watch, nil} }},
		{"Concurrency", func(c *config) { c.Concurrency = -1 }},
		{"RemoveOrphans", func(c *config) { c.RemoveOrphans = true }},
		{"OnOrphan", func(c *config) { c.OnOrphan = func(state.Ref) {} }},
		{"Backoff", func(c *config) { c.Backoff = backoff.Policy{Min: time.Hour, Max: time.Second} }},
		{"Hold", func(c *config) { c.Hold = "No Hold" }},
		{"Hold", func(c *config) { c.Name = "No Hold" }},
	} {
		bad := good
		c.spoil(&bad)
		_, err := provision.New(bad)
		require.ErrorIs(t, err, errors.NotValid, c.field)
		require.ErrorContains(t, err, c.field)
		require.True(t, backoff.IsPermanent(err), c.field)
		require.ErrorIs(t, provision.Run(t.Context(), bad), errors.NotValid)
	}
}

type settler struct{ *rig }

func (settler) SettleTime() time.Duration { return time.Second }

func TestSettleDefaultsToTheDriversWordOrAMinute(t *testing.T) {
	for _, want := range []time.Duration{time.Second, time.Minute} {
		run(t, func(t *testing.T, r *rig) {
			if r.config.Settle = 0; want == time.Second {
				r.config.Driver = settler{r}
			}
			r.ensure = func(p *pass) error { p.Observed = p.Settling().String(); return nil }
			web := r.put("web", "v1")
			r.Must(r.table.Hold(t.Context(), web, "things"))
			r.start()
			r.shows(web, state.StatusActive, "", want.String())
		})
	}
}
