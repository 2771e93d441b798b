package worker

import (
	"context"
	stderrors "errors"
	"log/slog"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/worker/backoff"
)

type attemptKey struct{}

// attemptOf returns the attempt that ctx is or comes from, or nil.
func attemptOf(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

// attempt is one run of a child, and is the context that the child is given.
type attempt struct {
	context.Context
	cancel context.CancelFunc
	child  *child
	nested atomic.Pointer[nestedReporters] // nil until it is asked for

	// The rest belongs to the supervisor's mutex.
	kill  context.CancelFunc // asks the child to stop
	extra *attemptExtra
}

// attemptExtra is what few attempts have.
type attemptExtra struct {
	value      *openValue // what it provides
	timeout    error      // set once StartTimeout has passed
	started    bool       // Start has returned, and its children are awaited
	endedFirst bool       // its worker ended unasked, and it was killed only to close its value
}

func (a *attempt) extras() *attemptExtra {
	if a.extra == nil {
		a.extra = new(attemptExtra)
	}
	return a.extra
}

func (a *attempt) reporters() *nestedReporters {
	if a.nested.Load() == nil {
		a.nested.CompareAndSwap(nil, new(nestedReporters))
	}
	return a.nested.Load()
}

func (a *attempt) Value(key any) any {
	switch key.(type) {
	case attemptKey:
		return a
	case nestedKey:
		return a.reporters()
	case workerpath.Key:
		return a.child.supervisor.node.NewChild(a.child.name)
	}
	return a.Context.Value(key)
}

// work is the goroutine of a child. It also runs each following attempt that is
// due at once, which BenchmarkCrashToRestart shows to be faster than a new
// goroutine. It lies under the child's own frames for as long as that runs, so it
// is kept small enough for an idle child to fit the smallest stack.
func (a *attempt) work() {
	defer func() {
		if a == nil {
			return
		}
		if next := a.end(crashed(recover())); next != nil {
			go next.work()
		}
	}()
	for a != nil {
		pprof.SetGoroutineLabels(a.child.labels)
		if run := a.child.spec.run; run != nil {
			a = a.end(run(a))
		} else {
			a = a.end(a.closeValue(a.startAndWait()))
		}
	}
}

func (a *attempt) startAndWait() error {
	w, err := a.child.spec.start(a)
	if err != nil {
		return err
	}
	if w == nil {
		return errors.NewNotValid(nil, "Start returned neither a worker nor an error")
	}
	a.reporters().add(w)
	adopt(workerpath.FromContext(a), w)

	// From here on, killing the attempt kills the worker and does not end the context.
	ctx, kill := context.WithCancel(a.Context)
	defer kill()
	s, spec := a.child.supervisor, &a.child.spec
	s.lock()
	a.kill = kill
	if spec.readyWithChildren {
		a.extras().started = true
	} else if !spec.once {
		s.markReady(a)
	}
	s.unlock()

	if spec.readyWithChildren {
		if err := a.readyWithChildren(ctx, w); err != nil {
			return backoff.Permanent(stderrors.Join(err, Stop(w)))
		}
	}
	return await(ctx, w)
}

// ending is what an attempt's error means. Finding out calls the error's methods
// and the logger's, which are a host's code, so it is done before the lock.
type ending struct {
	err        error
	retryAfter time.Duration
	killed     bool // the child had been asked to stop; set under the lock
	cancelled  bool
	asked      bool // the error is ErrRestart
	permanent  bool
	abandoned  bool
	warn       bool // the logger wants to hear of restarts
}

func (e *ending) read(err error, logger *slog.Logger) {
	if err == nil {
		return
	}
	e.err = err
	e.cancelled = isCancellation(err)
	e.permanent = backoff.IsPermanent(err)
	e.asked = !e.cancelled && !e.permanent && isOnly(err, isCancellationOrRestart)
	e.retryAfter = backoff.RetryAfter(err)
	e.abandoned = abandoned(err)
	e.warn = logger.Enabled(context.Background(), slog.LevelWarn)
}

// end records the attempt's result. It returns the child's next attempt if that
// is due now, and the caller must run it.
func (a *attempt) end(err error) (next *attempt) {
	c, s := a.child, a.child.supervisor
	var e ending
	e.read(err, s.config.Logger)
	a.cancel()

	s.lock()
	defer s.unlock()
	s.interpret(a, &e)
	return s.endAttempt(c, &e)
}

// interpret completes e with what the supervisor knows of the attempt.
func (s *Supervisor) interpret(a *attempt, e *ending) {
	c := a.child
	e.killed = c.state == childStopping && (a.extra == nil || !a.extra.endedFirst)
	// A child can learn that it is to stop before it is told: from a child that
	// it needs, or by calling the supervisor.
	due := e.killed || c.state == childDraining || !s.life.alive()
	switch {
	case (e.cancelled || e.asked) && due:
		*e = ending{killed: true}
	case e.cancelled:
		e.err = &unaskedError{e.err}
	case e.asked && c.spec.restart == RestartNever:
		*e = ending{err: errors.NewNotValid(nil, "it returned ErrRestart, and its policy is RestartNever")}
	case e.asked:
		e.err = nil
	}
	if a.extra != nil && a.extra.timeout != nil && c.stop == nil && s.life.alive() {
		e.err, e.warn = stderrors.Join(a.extra.timeout, e.err), true
	}
}
