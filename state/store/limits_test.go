package store_test

import (
	"fmt"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func withFilesystems(count int) *state.Spec {
	spec := data()
	for i := 1; i < count; i++ {
		spec.Storage[fmt.Sprint("data", i)] = spec.Storage["data"]
	}
	return &spec
}

func TestFilesystemsPastTheLimitAreRefusedHoweverTheyAreAskedFor(t *testing.T) {
	ctx := t.Context()
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	web, err := s.AddApplication(ctx, store.Application{Name: "web", Spec: withFilesystems(100), Scale: 1})
	require.NoError(t, err)
	full := store.Application{Name: "db", Spec: withFilesystems(10), Scale: store.MaxFilesystems / 10}
	require.NoError(t, full.Validate())

	_, addErr := s.AddApplication(ctx, full)
	for how, err := range map[string]error{
		"one application":  store.Application{Name: "web", Spec: withFilesystems(100), Scale: 10_000}.Validate(),
		"several":          store.ValidateApplications([]store.Application{full, {Name: "web", Spec: withFilesystems(1), Scale: 1}}),
		"scaling":          s.Scale(ctx, web, 10_000),
		"beside the other": addErr,
	} {
		assert.ErrorIs(t, err, errors.NotValid, how)
		assert.ErrorContains(t, err, "the limit is 100000", how)
	}
	records, err := s.StorageRecords(ctx)
	require.NoError(t, err)
	assert.Len(t, records, 100)
}

func TestApplicationThatComesBackNamesItsReleasedStorage(t *testing.T) {
	f := newFixture(t).release()
	spec := data()
	web := f.runWeb(spec, 1)
	summary := f.get(web).Summary
	assert.Equal(t, state.StatusActive, summary.Value)
	assert.Contains(t, summary.Message, "web/data/0 started empty")
	assert.Contains(t, summary.Message, "import: kept")

	spec.Storage["old"] = data(importing("kept")).Storage["data"]
	f.must(f.SetSpec(t.Context(), web, spec))
	f.provision()
	assert.NotContains(t, f.get(web).Summary.Message, "kept")
}
