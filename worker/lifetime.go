package worker

import (
	"context"
	"sync"
	"time"

	"gopkg.in/tomb.v2"

	"github.com/chandler-go/chandler/internal/workerpath"
)

// lifetime is a tomb that remembers when it changed, and that cannot be misused
// by its owner's callers: it is only ever killed without a reason, so the
// result is whatever its one goroutine returns, and never changes afterwards.
type lifetime struct {
	tomb  tomb.Tomb
	dying <-chan struct{}

	mu    sync.Mutex
	state State
	since time.Time
	err   error
}

// begin must be called once, before any other method.
func (l *lifetime) begin() {
	l.dying = l.tomb.Dying()
	l.state, l.since = Running, time.Now()
}

func (l *lifetime) alive() bool {
	select {
	case <-l.dying:
		return false
	default:
		return true
	}
}

func (l *lifetime) kill() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == Running {
		l.state, l.since = Stopping, time.Now()
		l.tomb.Kill(nil)
	}
}

// endWith makes the result of f that of the lifetime. It is called once. A tomb
// does not survive a panic or runtime.Goexit, so f must not call a host's code.
func (l *lifetime) endWith(f func() error) {
	l.tomb.Go(func() error {
		err := f()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.state, l.since, l.err = finalState(err), time.Now(), err
		return err
	})
}

// context returns a context that ends with the lifetime, under which [Run] adds
// to nested, and whose [Path] is that of p.
func (l *lifetime) context(nested *nestedReporters, node *workerpath.Node) context.Context {
	ctx := context.WithValue(l.tomb.Context(context.Background()), nestedKey{}, nested)
	return workerpath.NewContext(ctx, node)
}

func (l *lifetime) report() Report {
	l.mu.Lock()
	r, err := Report{State: l.state, Since: l.since}, l.err
	l.mu.Unlock()
	r.LastError = errorText(err)
	return r
}

func finalState(err error) State {
	if err != nil {
		return Failed
	}
	return Stopped
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
