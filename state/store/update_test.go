package store_test

import (
	"net/netip"
	"strconv"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestUpdatesAtOnceLoseNoEdit(t *testing.T) {
	f := newFixture(t)
	web := f.add("web")
	var all sync.WaitGroup
	for i := range 20 {
		all.Go(func() {
			assert.NoError(t, f.Update(t.Context(), web, func(app *store.Application) error {
				app.Scale++
				app.Spec.Command = append(app.Spec.Command, strconv.Itoa(i))
				return nil
			}))
		})
	}
	all.Wait()
	assert.Equal(t, 21, f.get(web).Workload.Scale)
	assert.Len(t, f.get(web).Workload.Spec.Command, 20)
}

func TestUpdateStartsAgainAfterAnotherWrite(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	web := f.add("web")
	require.NoError(t, f.Update(ctx, web, func(app *store.Application) error {
		app.Spec.Env = map[string]string{"ON": app.Spec.Image}
		return f.SetSpec(ctx, web, *spec("theirs"))
	}))
	assert.Equal(t, &state.Spec{Image: "theirs", Env: map[string]string{"ON": "theirs"}}, f.get(web).Workload.Spec)
}

func TestUpdateThatFailsWritesNothing(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	web := f.add("web")
	revision := f.disk.revision
	for cause, edit := range map[string]func(*store.Application) error{
		"no thanks":          func(app *store.Application) error { app.Scale = 3; return errors.New("no thanks") },
		"name cannot change": func(app *store.Application) error { app.Name = "api"; return nil },
		"scale -1":           func(app *store.Application) error { app.Scale = -1; return nil },
		"which is unknown":   func(app *store.Application) error { app.Spec.Needs = []string{"db"}; return nil },
	} {
		assert.ErrorContains(t, f.Update(ctx, web, edit), cause)
	}
	assert.ErrorIs(t, f.Update(ctx, state.Ref{UID: "other", Name: "web"}, nil), errors.NotFound)
	assert.Equal(t, revision, f.disk.revision)
}

func TestPauseAndItsEditsOutliveARestart(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	web := f.add("web")
	require.NoError(t, f.Restart(ctx, web))
	require.NoError(t, f.Pause(ctx, web))
	require.NoError(t, f.SetApplications(ctx, []store.Application{{Name: "web", Spec: spec("v2"), Scale: 3, Exposure: &state.Exposure{}}}))
	f = f.restart()
	assert.Equal(t, []any{true, "v1", 1}, []any{f.given("web").Paused, f.given("web").Spec.Image, f.given("web").Scale})
	require.NoError(t, f.Resume(ctx, web))
	assert.Equal(t, &state.Spec{Image: "v2", Env: map[string]string{store.RestartVariable: "1"}}, f.given("web").Spec)
	assert.Equal(t, &state.Exposure{}, f.get(web).Firewall.Exposure)
	assert.False(t, f.get(web).Pending)
}

func TestWordToKeepDataIsNeverPaused(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	ending := func(how state.Removal) state.Spec { return data(func(s *state.StorageSpec) { s.OnRemove = how }) }
	web := f.runWeb(ending(state.Destroy), 1)
	require.NoError(t, f.Pause(ctx, web))
	kept := ending(state.Keep)
	kept.Image = "v2"
	generation := f.given("web").Generation
	require.NoError(t, f.SetSpec(ctx, web, kept))
	assert.Equal(t, generation, f.given("web").Generation, "it must go on counting as active")
	require.NoError(t, f.RemoveApplication(ctx, web))
	assert.Equal(t, state.Keep, f.storage()[0].OnRemove)
	assert.Equal(t, state.Keep, f.get(web).Workload.Spec.Storage["data"].OnRemove)
}

func TestPausedExposureIsWhatBothTheOldAndTheNewAllow(t *testing.T) {
	type exposure = state.Exposure
	ports := func(numbers ...uint16) (all []state.ExposedPort) {
		for _, number := range numbers {
			all = append(all, state.ExposedPort{Number: number})
		}
		return all
	}
	from := func(ranges ...string) *exposure {
		var e exposure
		for _, text := range ranges {
			e.Sources = append(e.Sources, netip.MustParsePrefix(text))
		}
		return &e
	}
	for name, c := range map[string]struct{ have, want, open *exposure }{
		"opening":           {nil, &exposure{}, nil},
		"closing":           {&exposure{}, nil, nil},
		"another port":      {&exposure{Ports: ports(80)}, &exposure{Ports: ports(81)}, nil},
		"fewer than all":    {&exposure{}, &exposure{Ports: ports(8080, 1)}, &exposure{Ports: ports(8080)}},
		"all":               {&exposure{Ports: ports(80, 9090)}, &exposure{}, &exposure{Ports: ports(9090)}},
		"first range":       {&exposure{}, from("10.0.0.0/8"), from("10.0.0.0/8")},
		"no range":          {from("10.0.0.0/8"), &exposure{}, from("10.0.0.0/8")},
		"overlapping":       {from("10.0.0.0/8", "192.0.2.0/25"), from("10.1.0.0/16", "192.0.2.0/24"), from("10.1.0.0/16", "192.0.2.0/25")},
		"other ranges":      {from("10.0.0.0/8"), from("192.0.2.0/24"), nil},
		"another hostname":  {&exposure{Hostname: "a.test"}, &exposure{Hostname: "b.test"}, nil},
		"ports to hostname": {&exposure{}, &exposure{Hostname: "a.test"}, nil},
		"less of a site":    {&exposure{Hostname: "*.a.test"}, &exposure{Hostname: "x.a.test", Path: "/api"}, &exposure{Hostname: "x.a.test", Path: "/api"}},
		"more of a site":    {&exposure{Hostname: "a.test", Path: "/api"}, &exposure{Hostname: "a.test", Path: "/"}, &exposure{Hostname: "a.test", Path: "/api"}},
		"another path":      {&exposure{Hostname: "a.test", Path: "/api"}, &exposure{Hostname: "a.test", Path: "/apis"}, nil},
		"another target":    {&exposure{Ports: ports(80)}, &exposure{Ports: []state.ExposedPort{{Number: 80, Target: 9090}}}, nil},
		"the same target":   {&exposure{Ports: ports(80)}, &exposure{Ports: []state.ExposedPort{{Number: 80, Target: 8080}}}, &exposure{Ports: ports(80)}},
		"a site's target":   {&exposure{Hostname: "a.test", Target: 9090}, &exposure{Hostname: "a.test"}, nil},
		"another service":   {&exposure{Service: "admin"}, &exposure{}, nil},
		"a certificate":     {&exposure{Hostname: "a.test"}, &exposure{Hostname: "a.test", TLSSecret: "a"}, &exposure{Hostname: "a.test", TLSSecret: "a"}},
		"an option":         {&exposure{}, &exposure{Options: map[string]string{"a": "b"}}, &exposure{Options: map[string]string{"a": "b"}}},
	} {
		ctx, f := t.Context(), newFixture(t)
		app := store.Application{Name: "web", Spec: &state.Spec{Image: "v1", Ports: []state.Port{{Number: 8080}, {Number: 9090}}}, Exposure: c.have}
		web, err := f.AddApplication(ctx, app)
		require.NoError(t, err)
		require.NoError(t, f.Pause(ctx, web))
		app.Exposure = c.want
		require.NoError(t, f.SetApplications(ctx, []store.Application{app}))
		given, _, err := f.Firewall().Firewall(ctx, web)
		require.NoError(t, err)
		assert.Equal(t, c.open, given.Exposure, name)
		assert.Equal(t, c.want, f.get(web).Firewall.Exposure, name)
	}
}

func TestEntryThatAPendingEditPutsBackKeepsItsData(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	web := f.runWeb(data(destroyed), 1)
	before := f.storage()[0].Ref
	f.must(f.SetSpec(ctx, web, *spec("v1")))
	f.must(f.Pause(ctx, web))
	f.must(f.SetSpec(ctx, web, data(destroyed)))
	f.applied(web, unit(0))
	f.provision()
	f.must(f.Resume(ctx, web))
	f.provision()
	f.lives("web/data/0 alive +alive")
	assert.Equal(t, before, f.storage()[0].Ref)
}
