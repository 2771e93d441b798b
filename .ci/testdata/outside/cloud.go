package outside

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/juju/errors"
)

// Cloud is a broker in memory for workloads and exposures. Its units run at once.
// The zero value works.
type Cloud struct {
	mu        sync.Mutex
	workloads objects[workload]
	exposures objects[string] // the name of each one's service
}

type workload struct {
	generation state.Generation
	spec       *state.Spec
	units      []state.Unit
}

// objects has room for one object under each name. Cloud.mu guards it.
type objects[V any] struct {
	byName map[string]object[V]
	hub    reconcile.Hub[state.Ref]
}

type object[V any] struct {
	owner state.Ref
	value V
}

func (o *objects[V]) get(app state.Ref) (value V, found bool) {
	if got, ok := o.byName[app.Name]; ok && got.owner == app {
		return got.value, true
	}
	return value, false
}

func (o *objects[V]) put(app state.Ref, value V) error {
	if got, ok := o.byName[app.Name]; ok && got.owner != app {
		return errors.WithType(errors.New("an earlier application has the name"), errors.NotYetAvailable)
	}
	if o.byName == nil {
		o.byName = map[string]object[V]{}
	}
	o.byName[app.Name] = object[V]{app, value}
	o.hub.Changed(app)
	return nil
}

func (o *objects[V]) remove(app state.Ref) (found bool) {
	if _, found = o.get(app); found {
		delete(o.byName, app.Name)
		o.hub.Removed(app)
	}
	return found
}

func (o *objects[V]) watch(ctx context.Context, sink reconcile.Sink[state.Ref], mu *sync.Mutex) error {
	return o.hub.Watch(ctx, sink, func() (apps []state.Ref) {
		mu.Lock()
		defer mu.Unlock()
		for _, got := range o.byName {
			apps = append(apps, got.owner)
		}
		return apps
	})
}

// SettleTime is zero because no call takes effect after it has returned.
func (*Cloud) SettleTime() time.Duration { return 0 }

func (c *Cloud) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return c.workloads.watch(ctx, sink, &c.mu)
}

func (c *Cloud) Workload(_ context.Context, app state.Ref) (broker.WorkloadStatus, bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, found := c.workloads.get(app)
	return broker.WorkloadStatus{Generation: w.generation, Units: state.CloneUnits(w.units)}, found, nil
}

func (c *Cloud) EnsureWorkload(_ context.Context, want broker.Workload) error {
	if err := want.Validate(); err != nil {
		return err
	}
	if len(want.Spec.Storage) > 0 || want.Spec.Operator != nil {
		return errors.NotSupportedf("storage or an operator")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	app := want.Application
	old, _ := c.workloads.get(app)
	var units []state.Unit
	if old.spec.Equal(&want.Spec) {
		if old.generation == want.Generation && len(old.units) == want.Scale {
			return nil
		}
		units = old.units[:min(len(old.units), want.Scale)]
	}
	for i := len(units); i < want.Scale; i++ {
		id := fmt.Sprintf("%s-%d", app.Name, i)
		units = append(units, state.Unit{
			ID: id, UID: state.NewUID(), Ordinal: i, Address: id + ".invalid", Ports: slices.Clone(want.Spec.Ports),
			Status: state.Status{Value: state.StatusRunning}, Current: true,
		})
	}
	if err := c.workloads.put(app, workload{want.Generation, want.Spec.Clone(), units}); err != nil {
		return err
	}
	c.serviceChanged(app)
	return nil
}

func (c *Cloud) DeleteWorkload(_ context.Context, app state.Ref) (gone bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workloads.remove(app) {
		c.serviceChanged(app)
	}
	return true, nil
}

func (c *Cloud) serviceChanged(app state.Ref) {
	for _, e := range c.exposures.byName {
		if e.value == app.Name {
			c.exposures.hub.Changed(e.owner)
		}
	}
}

func (c *Cloud) WatchExposures(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return c.exposures.watch(ctx, sink, &c.mu)
}

func (c *Cloud) Exposed(_ context.Context, app state.Ref) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found := c.exposures.get(app)
	return found, nil
}

func (c *Cloud) EnsureExposure(_ context.Context, want broker.Exposure) (status broker.ExposureStatus, _ error) {
	if err := want.Validate(); err != nil {
		return status, err
	}
	if want.Hostname != "" || len(want.Sources) > 0 || len(want.Options) > 0 {
		return status, errors.NotSupportedf("a hostname, source range or option")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	app := want.Application
	service := cmp.Or(want.Service, app.Name)
	if w, found := c.workloads.byName[service]; found && (want.Service != "" || w.owner == app) {
		ports, err := broker.ResolvePorts(want.Exposure, w.value.spec.Ports)
		if err != nil {
			return status, err
		}
		for _, p := range ports {
			status.Endpoints = append(status.Endpoints, state.Endpoint{
				Address: app.Name + ".invalid", Port: state.Port{Number: p.Number, Protocol: p.Protocol},
			})
		}
	} else {
		status.Waiting = "waiting for the service"
	}
	if old, _ := c.exposures.get(app); old != service {
		if err := c.exposures.put(app, service); err != nil {
			return broker.ExposureStatus{}, err
		}
	}
	return status, nil
}

func (c *Cloud) DeleteExposure(_ context.Context, app state.Ref) (gone bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exposures.remove(app)
	return true, nil
}
