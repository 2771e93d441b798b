package scaling

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// latency is the duration of each write to a cloud. With one call at a time it makes records
// finish one by one, which is the worst case for whatever follows their changes.
const latency = 20 * time.Microsecond

// instantBroker has all the units of a workload running as soon as it is ensured.
type instantBroker struct{ workloads sync.Map }

func (*instantBroker) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	sink.Synced()
	<-ctx.Done()
	return ctx.Err()
}

func (b *instantBroker) Workload(_ context.Context, app state.Ref) (broker.WorkloadStatus, bool, error) {
	if status, found := b.workloads.Load(app); found {
		return status.(broker.WorkloadStatus), true, nil
	}
	return broker.WorkloadStatus{}, false, nil
}

func (b *instantBroker) EnsureWorkload(_ context.Context, w broker.Workload) error {
	time.Sleep(latency)
	status := broker.WorkloadStatus{Generation: w.Generation}
	for ordinal := range w.Scale {
		status.Units = append(status.Units, state.Unit{ID: strconv.Itoa(ordinal), Ordinal: ordinal, Current: true, Status: state.Status{Value: state.StatusRunning}})
	}
	b.workloads.Store(w.Application, status)
	return nil
}

func (b *instantBroker) DeleteWorkload(_ context.Context, app state.Ref) (gone bool, _ error) {
	time.Sleep(latency)
	b.workloads.Delete(app)
	return true, nil
}

func (*instantBroker) Supports(broker.Feature) bool { return true }

// sumDriver observes the spec plus the output of the first need.
type sumDriver struct{ setsVariable bool }

func (d sumDriver) Ensure(_ context.Context, p *provision.Pass[int, int]) (err error) {
	time.Sleep(latency)
	if d.setsVariable {
		p.SecretEnv = map[string]state.Secret{"PASSWORD_" + p.Ref.Name: state.NewSecret(strconv.Itoa(p.Spec))}
	}
	var input int
	if len(p.Needs) > 0 {
		input, err = provision.DecodeOutput[int](p.Needs[0])
	}
	p.Observed = p.Spec + input
	return err
}

func (sumDriver) Delete(context.Context, *provision.Pass[int, int]) (gone bool, _ error) {
	time.Sleep(latency)
	return true, nil
}
