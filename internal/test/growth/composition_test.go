package growth_test

import (
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/tenanttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func measureTenants(t *testing.T, count int) (costs map[string]cost) {
	synctest.Test(t, func(t *testing.T) {
		plane, err := tenanttest.Start()
		require.NoError(t, err)
		defer func() { assert.NoError(t, plane.Stop()) }()
		ctx := t.Context()
		costs = map[string]cost{
			"converge": measure(func() { require.NoError(t, plane.AddTenants(ctx, count)) }),
			"change one": measure(func() {
				for i := range 50 {
					require.NoError(t, plane.ChangeTenant(ctx, i))
				}
			}),
			"remove": measure(func() { require.NoError(t, plane.RemoveTenants(ctx)) }),
		}
	})
	return costs
}

func TestTenantsAllocateInProportionToWhatChanges(t *testing.T) {
	small := measureTenants(t, 100)
	for step, large := range measureTenants(t, 1000) {
		limit := 12.0
		if step == "change one" {
			limit = 1.3
		}
		t.Logf("%s: %.2f times the bytes, %.2f times the objects", step, large.bytes/small[step].bytes, large.objects/small[step].objects)
		assert.LessOrEqual(t, large.bytes, limit*small[step].bytes, step)
		assert.LessOrEqual(t, large.objects, limit*small[step].objects, step)
	}
}

// measureHub measures reports and queries while one resource owns, and is needed by, count others.
func measureHub(t *testing.T, count int) float64 {
	ctx := t.Context()
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	table, err := store.Resources[int, int](s, "things")
	require.NoError(t, err)
	hub, err := table.Put(ctx, store.Resource[int]{Name: "hub"})
	require.NoError(t, err)
	resources := make([]store.Resource[int], count)
	for i := range resources {
		name := strconv.Itoa(i)
		resources[i] = store.Resource[int]{Name: name, Owner: hub, Needs: []state.Ref{hub}, Labels: map[string]string{"name": name, "tier": "gold"}}
	}
	refs, err := table.PutAll(ctx, resources)
	require.NoError(t, err)
	revision := 0
	return testing.AllocsPerRun(20, func() {
		revision++
		report := state.Report[int]{Generation: 1, Status: state.Status{Value: state.StatusActive, Message: strconv.Itoa(revision)}}
		require.NoError(t, table.Report(ctx, hub, report))
		require.NoError(t, table.Report(ctx, refs[revision], report))
		for _, query := range []store.Query{{Name: "hub"}, {Owner: hub, Labels: map[string]string{"name": "7", "tier": "gold"}}} {
			entries, err := table.Select(ctx, query)
			require.NoError(t, err)
			require.Len(t, entries, 1)
		}
	})
}

func TestReportsAndQueriesAllocateTheSameAmongManySiblingsAndUsers(t *testing.T) {
	assert.InEpsilon(t, measureHub(t, 100), measureHub(t, 5000), 0.2)
}
