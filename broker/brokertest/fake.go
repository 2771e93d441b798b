package brokertest

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/fault"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Fake is a cloud in memory, and a broker for units, the firewall and the model
// operator. It is safe for concurrent use, has no goroutine, and works in a
// testing/synctest bubble. No call of a broker costs more for other applications
// being there.
//
// Like a real cloud it has room for one workload and one exposure under each
// name, so tests refer to applications by name. Its addresses are made from
// those names, under ".invalid".
type Fake struct {
	faults        fault.Injector[Call, string]
	workloadWatch reconcile.Hub[state.Ref]
	exposureWatch reconcile.Hub[state.Ref]
	agentWatch    reconcile.Hub[state.Ref]

	mu        sync.Mutex
	workloads table[*workload]
	exposures table[*exposure]
	agent     modelAgent
	// clients holds, by the name of a service, the exposures that name it.
	clients table[map[*exposure]struct{}]
	// conditions, failingSpecs and takenPorts count the times that each is imposed.
	conditions   map[imposed]int
	failingSpecs map[*func(state.Spec) bool]int
	takenPorts   map[state.Port]int
	// stale holds what reads return under StaleReads, from the first change on.
	stale        map[string]*snapshot
	successes    map[string]int
	unitsStarted int
	writes       int
}

var (
	_ units.Broker         = (*Fake)(nil)
	_ broker.LogReader     = (*Fake)(nil)
	_ firewall.Broker      = (*Fake)(nil)
	_ modeloperator.Broker = (*Fake)(nil)
)

// NewFake returns an empty cloud.
func NewFake() *Fake {
	return &Fake{
		conditions: map[imposed]int{}, failingSpecs: map[*func(state.Spec) bool]int{}, takenPorts: map[state.Port]int{},
		stale: map[string]*snapshot{}, successes: map[string]int{},
	}
}

// locked makes a call under the faults, and has its effect under the lock.
func locked[R any](ctx context.Context, f *Fake, call Call, app state.Ref, effect func() (R, error)) (R, error) {
	return f.faults.Do(ctx, call, app.Name, func() (R, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		return effect()
	})
}

// owned is an object that is tagged with an application.
type owned interface{ owner() state.Ref }

// watch opens a watch over the owners of objects, under the faults.
func watch[V owned](ctx context.Context, f *Fake, call Call, hub *reconcile.Hub[state.Ref], objects *table[V], sink reconcile.Sink[state.Ref]) error {
	if _, err := f.faults.Do(ctx, call, "", func() (struct{}, error) { return struct{}{}, nil }); err != nil {
		return err
	}
	return hub.Watch(ctx, sink, func() []state.Ref {
		f.mu.Lock()
		defer f.mu.Unlock()
		apps := make([]state.Ref, 0, len(objects.byName))
		for _, object := range objects.byName {
			apps = append(apps, object.owner())
		}
		return apps
	})
}

// checkName refuses a name under which someone else has an object.
func checkName[V owned](f *Fake, objects *table[V], kind string, foreign Condition, app state.Ref) error {
	object, exists := objects.byName[app.Name]
	switch {
	case exists && object.owner() != app:
		return kindf(errors.NotYetAvailable, "%s %q still belongs to an earlier application", kind, app.Name)
	case !exists && f.in(app.Name, foreign):
		return kindf(errors.AlreadyExists, "%s %q belongs to someone else", kind, app.Name)
	}
	return nil
}

func kindf(kind errors.ConstError, format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), kind)
}

// table is a map by name that gives memory back, which Go's maps never do.
type table[V any] struct {
	byName map[string]V
	peak   int
}

func (t *table[V]) set(name string, value V) {
	if t.byName == nil {
		t.byName = map[string]V{}
	}
	t.byName[name] = value
	t.peak = max(t.peak, len(t.byName))
}

func (t *table[V]) delete(name string) {
	const small = 64
	delete(t.byName, name)
	if t.peak > small && len(t.byName) < t.peak/4 {
		t.byName, t.peak = maps.Collect(maps.All(t.byName)), len(t.byName)
	}
}

// SettleTime implements broker.Settler. It is zero, so a test that makes a call land
// late must set the provisioner's Settle.
func (*Fake) SettleTime() time.Duration { return 0 }
