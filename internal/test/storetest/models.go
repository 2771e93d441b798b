package storetest

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// Terms records the terms that a call of LeadModels runs.
type Terms struct {
	// Stop ends the call, and waits for it. The test's cleanup calls it too.
	Stop func()

	mu         sync.Mutex
	current    map[string]*store.Store
	startCount int
}

// LeadModels runs models.LeadModels with terms that last until their contexts end.
func LeadModels(t *testing.T, models store.Models) *Terms {
	terms := &Terms{current: map[string]*store.Store{}}
	terms.Stop = startLeading(t, models, terms.lead)
	return terms
}

func startLeading(t *testing.T, models store.Models, lead func(context.Context, *store.Store) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, models.LeadModels(ctx, lead)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (r *Terms) lead(ctx context.Context, term *store.Store) error {
	r.mu.Lock()
	r.current[term.Model().Name] = term
	r.startCount++
	r.mu.Unlock()
	<-ctx.Done()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current[term.Model().Name] == term {
		delete(r.current, term.Model().Name)
	}
	return nil
}

// Names returns the sorted names of the models that are led now.
func (r *Terms) Names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.current))
}

// StartCount returns how many terms have started.
func (r *Terms) StartCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.startCount
}

// GetStore returns the store of the model's current term, or nil.
func (r *Terms) GetStore(name string) *store.Store {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current[name]
}

// WaitForNames waits until exactly these models, in sorted order, are led.
func (r *Terms) WaitForNames(t *testing.T, expected ...string) {
	t.Helper()
	waitUntil(t, func() bool { return slices.Equal(r.Names(), expected) })
}

func waitUntil(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 5*time.Millisecond)
}

// OpenModel returns a store that the test's cleanup closes.
func OpenModel(t *testing.T, models store.Models, name string) *store.Store {
	t.Helper()
	s, err := models.Open(t.Context(), store.Config{Model: state.Model{Name: name}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// CreateModel leaves the model closed.
func CreateModel(t *testing.T, models store.Models, name string) state.Model {
	t.Helper()
	s := OpenModel(t, models, name)
	require.NoError(t, s.Close())
	return s.Model()
}

// RunModels checks the contract of [store.Models]. newModels returns an empty set.
func RunModels(t *testing.T, newModels func(t *testing.T, defaults store.Config) (store.Models, error)) {
	for name, test := range map[string]func(*testing.T, store.Models){
		"ListsAndLeadsModelsAsTheyAreCreated":      testModelsAreListedAndLed,
		"DropsOnlyARemovedModelAndReusesItsName":   testDroppedNameIsReused,
		"FreesAModelWhenItsLastStoreCloses":        testLastCloseFreesTheModel,
		"RetriesAFailingModelAndLeavesOthersAlone": testFailingModelIsRetried,
		"RefusesBadInput":                          testBadInputIsRefused,
		"CloseEndsEverything":                      testCloseEndsEverything,
	} {
		t.Run(name, func(t *testing.T) {
			models, err := newModels(t, store.Config{Replica: "first", Lease: time.Minute, Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, models.Close()) })
			test(t, models)
		})
	}
	_, err := newModels(t, store.Config{Model: state.Model{Name: "shop"}})
	require.ErrorIs(t, err, errors.NotValid)
}

func requireModels(t *testing.T, models store.Models, expected ...state.Model) {
	t.Helper()
	listed, err := models.ListModels(t.Context())
	require.NoError(t, err)
	require.Equal(t, expected, listed)
}

func testModelsAreListedAndLed(t *testing.T, models store.Models) {
	requireModels(t, models)
	shop := CreateModel(t, models, "shop")
	terms := LeadModels(t, models)
	terms.WaitForNames(t, "shop")
	blog := OpenModel(t, models, "blog")
	terms.WaitForNames(t, "blog", "shop")
	requireModels(t, models, blog.Model(), shop)
	require.True(t, blog.Leadership().Self)
	require.Equal(t, "first", blog.Leadership().Leader)

	require.NoError(t, blog.Close())
	require.NoError(t, blog.Close())
	require.NoError(t, terms.GetStore("blog").RotateOperatorPassword(t.Context()))
	require.Equal(t, 2, terms.StartCount())
}

func testDroppedNameIsReused(t *testing.T, models store.Models) {
	ctx, terms, first := t.Context(), LeadModels(t, models), OpenModel(t, models, "shop")
	web, err := first.AddApplication(ctx, store.Application{Name: "web"})
	require.NoError(t, err)
	terms.WaitForNames(t, "shop")
	require.NoError(t, terms.GetStore("shop").Units().HoldWorkload(ctx, web, "units"))
	require.ErrorContains(t, models.DropModel(ctx, "shop"), "the model is alive")
	require.NoError(t, first.RemoveModel(ctx))
	err = models.DropModel(ctx, "shop")
	require.ErrorIs(t, err, errors.NotValid)
	require.ErrorContains(t, err, "records left: 1")

	require.NoError(t, first.ForceHoldOff(ctx, web, "units"))
	require.NoError(t, first.WaitRemoved(ctx, first.Model().Ref()))
	require.NoError(t, models.DropModel(ctx, "shop"))
	require.ErrorIs(t, models.DropModel(ctx, "shop"), errors.NotFound)
	requireModels(t, models)

	second := OpenModel(t, models, "shop")
	require.NotEqual(t, first.Model().UUID, second.Model().UUID)
	_, err = second.AddApplication(ctx, store.Application{Name: "web"})
	require.NoError(t, err)
	_, err = first.Applications(ctx)
	require.ErrorIs(t, err, store.ErrClosed)
	waitUntil(t, func() bool { term := terms.GetStore("shop"); return term != nil && term.Model() == second.Model() })
	requireModels(t, models, second.Model())
}

func testLastCloseFreesTheModel(t *testing.T, models store.Models) {
	first, second := OpenModel(t, models, "shop"), OpenModel(t, models, "shop")
	require.NoError(t, first.Close())
	web, err := second.AddApplication(t.Context(), store.Application{Name: "web"})
	require.NoError(t, err)
	require.NoError(t, second.Close())
	require.ErrorIs(t, second.Scale(t.Context(), web, 1), store.ErrClosed)

	terms := LeadModels(t, models)
	terms.WaitForNames(t, "shop")
	term := terms.GetStore("shop")
	require.NoError(t, term.Scale(t.Context(), web, 1))
	terms.Stop()
	_, err = term.Applications(t.Context())
	require.ErrorIs(t, err, store.ErrClosed)
}

func testFailingModelIsRetried(t *testing.T, models store.Models) {
	CreateModel(t, models, "failing")
	CreateModel(t, models, "healthy")
	terms, attemptCount := &Terms{current: map[string]*store.Store{}}, 0
	startLeading(t, models, func(ctx context.Context, term *store.Store) error {
		if term.Model().Name == "failing" {
			switch attemptCount++; attemptCount {
			case 1:
				return errors.New("injected failure")
			case 2:
				panic("injected panic")
			case 3:
				return nil
			}
		}
		return terms.lead(ctx, term)
	})
	terms.WaitForNames(t, "failing", "healthy")
	require.Equal(t, 2, terms.StartCount())
}

func testBadInputIsRefused(t *testing.T, models store.Models) {
	ctx := t.Context()
	OpenModel(t, models, "shop")
	for _, model := range []state.Model{{Name: "../shop"}, {Name: "shop", UUID: state.NewUID()}} {
		_, err := models.Open(ctx, store.Config{Model: model})
		require.ErrorIs(t, err, errors.NotValid)
	}
	_, err := models.Open(ctx, store.Config{Model: state.Model{Name: "blog"}, MustExist: true})
	require.ErrorIs(t, err, errors.NotFound)
	require.ErrorIs(t, models.DropModel(ctx, ""), errors.NotValid)
	require.ErrorIs(t, models.DropModel(ctx, "/"), errors.NotValid)
	require.ErrorIs(t, models.LeadModels(ctx, nil), errors.NotValid)
	terms := LeadModels(t, models)
	terms.WaitForNames(t, "shop")
	require.ErrorContains(t, models.LeadModels(ctx, terms.lead), "already running")
}

func testCloseEndsEverything(t *testing.T, models store.Models) {
	shop, terms := OpenModel(t, models, "shop"), &Terms{current: map[string]*store.Store{}}
	result := make(chan error)
	go func() { result <- models.LeadModels(t.Context(), terms.lead) }()
	terms.WaitForNames(t, "shop")
	require.NoError(t, models.Close())
	require.ErrorIs(t, <-result, store.ErrClosed)
	require.ErrorIs(t, shop.RotateOperatorPassword(t.Context()), store.ErrClosed)
	_, err := models.Open(t.Context(), store.Config{})
	require.ErrorIs(t, err, store.ErrClosed)
	_, err = models.ListModels(t.Context())
	require.ErrorIs(t, err, store.ErrClosed)
}
