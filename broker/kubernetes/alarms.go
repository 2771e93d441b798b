package kubernetes

import (
	"context"
	"sync"
	"time"

	"github.com/chandler-go/chandler/state"
)

// alarms has the earliest time, for each application, at which its status changes
// with no event from the cluster.
type alarms struct {
	mu    sync.Mutex
	byApp map[state.Ref]*alarm
}

type alarm struct {
	at     time.Time
	cancel chan struct{}
}

// setAlarm has the watch name an application at a time, or sooner. Whoever then reads
// its status sets the next. The zero time sets none.
func (b *Broker) setAlarm(app state.Ref, at time.Time) {
	if at.IsZero() {
		return
	}
	a := &b.alarms
	a.mu.Lock()
	defer a.mu.Unlock()
	if set := a.byApp[app]; set != nil {
		if !at.Before(set.at) {
			return
		}
		close(set.cancel)
	}
	next := &alarm{at: at, cancel: make(chan struct{})}
	a.byApp[app] = next
	b.cluster.Go(func(ctx context.Context) {
		select {
		case <-time.After(time.Until(at)):
			a.remove(app, next)
			b.workloads.Refresh(app)
		case <-next.cancel:
		case <-ctx.Done():
		}
	})
}

func (a *alarms) remove(app state.Ref, fired *alarm) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byApp[app] == fired {
		delete(a.byApp, app)
	}
}

func (a *alarms) cancel(app state.Ref) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if set := a.byApp[app]; set != nil {
		close(set.cancel)
		delete(a.byApp, app)
	}
}
