package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// object is a resource of the kind "objects". Its output is its spec, followed by its needs' outputs.
type object = store.Resource[string]

// bundle is the spec of a composition of the kind "bundles".
type bundle struct {
	Value    string
	Retain   bool
	HasExtra bool
	// Failure is returned before any child is put.
	Failure string
	// Nested adds a child that is itself a bundle.
	Nested bool
}

// plane is a control plane of objects and bundles on a fake cloud, in a synctest bubble.
type plane struct {
	fixture
	objects *store.Table[string, string]
	bundles *store.Table[bundle, string]
	compose store.ComposeFunc[bundle, string]
	workers []worker.Worker

	mu sync.Mutex
	// cloud has the output of each object by name.
	cloud map[string]string
	calls []string
	// failing has calls such as "ensure a", which then fail.
	failing  map[string]bool
	runCount int
}

func runOnPlane(t *testing.T, test func(t *testing.T, p *plane)) {
	synctest.Test(t, func(t *testing.T) {
		p := &plane{fixture: newFixture(t), cloud: map[string]string{}, failing: map[string]bool{}}
		p.compose = p.composeBundle
		p.start()
		defer p.stop()
		test(t, p)
	})
}

func (p *plane) start() {
	p.objects, p.bundles = table[string, string](p.fixture, "objects"), table[bundle, string](p.fixture, "bundles")
	tuning := provision.Tuning{Settle: -1, Resync: -1, Logger: slog.New(slog.DiscardHandler)}
	objects, err := provision.New(provision.Config[string, string]{Name: "objects", State: p.objects, Driver: p, Tuning: tuning})
	p.must(err)
	driver := store.Compose(p.bundles, func(c *store.Composition, parent state.Record[bundle, string]) (string, error) {
		p.mu.Lock()
		p.runCount++
		compose := p.compose
		p.mu.Unlock()
		return compose(c, parent)
	})
	bundles, err := provision.New(provision.Config[bundle, string]{Name: "bundles", State: p.bundles, Driver: driver, Tuning: tuning})
	p.must(err)
	p.workers = []worker.Worker{objects, bundles}
	synctest.Wait()
}

func (p *plane) stop() {
	for _, w := range p.workers {
		p.must(worker.Stop(w))
	}
	p.workers = nil
}

func (p *plane) restartHost() {
	p.stop()
	p.fixture = p.restart()
	p.start()
}

// composeBundle puts a role, a database that needs it, and a name for the database's output.
func (p *plane) composeBundle(c *store.Composition, parent state.Record[bundle, string]) (string, error) {
	name, spec := parent.Ref.Name, parent.Spec
	if spec.Failure != "" {
		return "", fmt.Errorf("composing: %s", spec.Failure)
	}
	role := c.Put(p.objects, object{Name: name + "-role", Spec: spec.Value})
	database := c.Put(p.objects, object{Name: name + "-db", Needs: []state.Ref{role.Ref}, Spec: "db"})
	address, err := database.GetObserved()
	if err != nil {
		return "", err
	}
	c.Put(p.objects, object{Name: name + "-name", Spec: "to " + address, Retain: spec.Retain})
	if spec.HasExtra {
		c.Put(p.objects, object{Name: name + "-extra"})
	}
	if spec.Nested {
		c.Put(p.bundles, store.Resource[bundle]{Name: name + "-in", Spec: bundle{Retain: spec.Retain}})
	}
	return address, nil
}

func (p *plane) setCompose(compose store.ComposeFunc[bundle, string]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.compose = compose
}

func computeOutput(record state.Record[string, string]) (string, error) {
	output := record.Spec
	for _, need := range record.Needs {
		if need.Kind != state.ApplicationKind {
			value, err := provision.DecodeOutput[string](need)
			if output += "+" + value; err != nil {
				return "", err
			}
		}
	}
	return output, nil
}

func (p *plane) recordCall(call string, effect func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failing[call] {
		return fmt.Errorf("cannot %s", call)
	}
	p.calls = append(p.calls, call)
	effect()
	return nil
}

func (p *plane) Ensure(_ context.Context, pass *provision.Pass[string, string]) error {
	output, err := computeOutput(pass.Record)
	if err != nil {
		return err
	}
	return p.recordCall("ensure "+pass.Ref.Name, func() { p.cloud[pass.Ref.Name], pass.Observed = output, output })
}

func (p *plane) Delete(_ context.Context, pass *provision.Pass[string, string]) (gone bool, _ error) {
	return true, p.recordCall("delete "+pass.Ref.Name, func() { delete(p.cloud, pass.Ref.Name) })
}

func (p *plane) DryRun(_ context.Context, record state.Record[string, string]) ([]string, error) {
	output, err := computeOutput(record)
	if current := p.getCloud()[record.Ref.Name]; current != output {
		return []string{fmt.Sprintf("change %q to %q", current, output)}, err
	}
	return nil, err
}

// failCall makes call fail until the result is called, which then waits for the retries.
func (p *plane) failCall(call string) (repair func()) {
	setFailing := func(isFailing bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failing[call] = isFailing
	}
	setFailing(true)
	return func() {
		setFailing(false)
		synctest.Sleep(time.Hour)
	}
}

// takeCalls returns the successful calls since the last time.
func (p *plane) takeCalls() (calls []string) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	calls, p.calls = p.calls, nil
	return slices.Compact(calls)
}

func (p *plane) takeDeletions() []string {
	return slices.DeleteFunc(p.takeCalls(), func(call string) bool { return !strings.HasPrefix(call, "delete") })
}

func (p *plane) getCloud() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.cloud)
}

func (p *plane) listCloud() []string {
	synctest.Wait()
	return slices.Sorted(maps.Keys(p.getCloud()))
}

func (p *plane) put(resource object) state.Ref {
	p.t.Helper()
	ref, err := p.objects.Put(p.t.Context(), resource)
	p.must(err)
	synctest.Wait()
	return ref
}

func (p *plane) putBundle(name string, spec bundle) state.Ref {
	p.t.Helper()
	ref, err := p.bundles.Put(p.t.Context(), store.Resource[bundle]{Name: name, Spec: spec})
	p.must(err)
	synctest.Wait()
	return ref
}

func (p *plane) remove(refs ...state.Ref) {
	p.t.Helper()
	p.must(p.Write(p.t.Context(), func(b *store.Batch) error {
		for _, ref := range refs {
			b.Remove(ref)
		}
		return nil
	}))
	synctest.Wait()
}

// findResource returns the first resource of name, in any kind, and checks the counts against a scan.
func (p *plane) findResource(name string) store.ResourceStatus {
	p.t.Helper()
	synctest.Wait()
	all, err := p.ResourceRecords(p.t.Context())
	p.must(err)
	expected := map[string]map[state.StatusValue]int{}
	for _, r := range all {
		if expected[r.Kind] == nil {
			expected[r.Kind] = map[state.StatusValue]int{}
		}
		expected[r.Kind][r.Status.Value]++
	}
	counts, err := p.CountResources(p.t.Context())
	p.must(err)
	require.Equal(p.t, expected, counts)
	if i := slices.IndexFunc(all, func(r store.ResourceStatus) bool { return r.Ref.Name == name }); i >= 0 {
		return all[i]
	}
	return store.ResourceStatus{}
}

func (p *plane) getStatus(name string) string {
	p.t.Helper()
	return p.findResource(name).Status.String()
}

func (p *plane) requireNoRecords() {
	p.t.Helper()
	synctest.Wait()
	all, err := p.ResourceRecords(p.t.Context())
	p.must(err)
	require.Empty(p.t, all)
}

// planWrite returns the plan with single spaces between its columns.
func (p *plane) planWrite(build func(*store.Batch), dryRuns ...store.DryRun) (lines []string) {
	p.t.Helper()
	revision := p.disk.revision
	plan, err := p.PlanWrite(p.t.Context(), func(b *store.Batch) error {
		build(b)
		return nil
	}, dryRuns...)
	p.must(err)
	require.Equal(p.t, revision, p.disk.revision)
	for line := range strings.Lines(plan.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}
