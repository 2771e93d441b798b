package worker_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

type operation struct {
	Verb string
	Name string
	Spec modelSpec
	Kind string // how the child is made, where the spec allows
}

var (
	childNames = []string{"a", "b", "c", "d", "e"}
	endings    = map[string]error{
		"finish":    nil,
		"fail":      errBoom,
		"ask":       worker.ErrRestart,
		"permanent": backoff.Permanent(errBoom),
		"after":     backoff.After(errBoom, 3*time.Second),
	}
	verbs = []string{
		"add", "add", "add", "add", "replace", "replace", "remove", "ready", "ready",
		"fail", "fail", "finish", "permanent", "after", "tick", "tick", "tick", "wait",
		"restart", "restart", "ask", "ask", "finish", "finish",
	}
)

var operations = rapid.Custom(func(t *rapid.T) operation {
	name := rapid.SampledFrom(childNames).Draw(t, "name")
	// Mostly earlier names, so that deep chains are common and cycles occur.
	candidates := childNames
	if rapid.IntRange(0, 5).Draw(t, "any need") < 5 {
		candidates = childNames[:slices.Index(childNames, name)]
	}
	var needs []string
	if len(candidates) > 0 {
		needs = rapid.SliceOfN(rapid.SampledFrom(candidates), 0, 2).Draw(t, "needs")
	}
	op := operation{
		Verb: rapid.SampledFrom(verbs).Draw(t, "verb"),
		Name: name,
		Kind: rapid.SampledFrom([]string{"run", "start", "provide"}).Draw(t, "kind"),
		Spec: modelSpec{
			Needs:   needs,
			Restart: worker.RestartPolicy(rapid.IntRange(0, 4).Draw(t, "restart") % 3),
			Signals: rapid.IntRange(0, 2).Draw(t, "signals") == 2,
			Slow:    rapid.IntRange(0, 2).Draw(t, "slow") == 2,
		},
	}
	spec := &op.Spec
	spec.Once = rapid.IntRange(0, 2).Draw(t, "once") == 2 && !spec.Signals && spec.Restart != worker.RestartAlways
	spec.Timeout = rapid.Bool().Draw(t, "timeout") && (spec.Once || spec.Signals)
	return op
})

func seedRapid(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
}

func TestSupervisorAgreesWithItsModel(t *testing.T) {
	seedRapid(t)
	rapid.Check(t, func(rt *rapid.T) {
		script := rapid.SliceOfN(operations, 60, 150).Draw(rt, "script")
		// Rapid fails by panicking, which must not happen inside the bubble.
		var err error
		synctest.Test(t, func(t *testing.T) { err = play(t, script) })
		require.NoError(rt, err)
	})
}

// rig drives a real supervisor and the model side by side.
type rig struct {
	supervisor *worker.Supervisor
	model      model
	faults     journal[error]

	mu     sync.Mutex
	runs   map[string]*puppet
	stalls map[string]time.Time // when each child was last said to have stalled
}

// puppet is a run of a child that does as it is told.
type puppet struct {
	ctx   context.Context
	needs []string
	end   chan error
}

func play(t *testing.T, script []operation) error {
	r := &rig{
		model:  model{now: time.Now(), children: map[string]*modelChild{}},
		runs:   map[string]*puppet{},
		stalls: map[string]time.Time{},
	}
	r.supervisor = supervise(t, worker.SupervisorConfig{SteadyAfter: modelSteadyAfter, StallAfter: modelStallAfter, OnEvent: r.noteStall})
	for i, op := range script {
		if err := r.apply(t, op); err != nil {
			return fmt.Errorf("step %d, %+v: %w", i, op, err)
		}
	}

	r.supervisor.Kill()
	r.model.kill()
	for {
		if err := r.compare(); err != nil {
			return fmt.Errorf("shutting down: %w", err)
		}
		i := slices.IndexFunc(childNames, func(name string) bool {
			return r.model.children[name] != nil && r.model.children[name].killed
		})
		if i < 0 {
			return r.supervisor.Wait()
		}
		r.end(childNames[i], nil)
	}
}

func (r *rig) apply(t *testing.T, op operation) error {
	var got, want error
	switch op.Verb {
	case "add":
		got, want = r.supervisor.Add(r.child(t, op)), r.model.add(op.Name, op.Spec)
	case "replace":
		want = r.model.replace(op.Name, op.Spec)
		got = cancelWhenBlocked(func(ctx context.Context) error { return r.supervisor.Replace(ctx, r.child(t, op)) })
	case "remove":
		want = r.model.remove(op.Name)
		got = cancelWhenBlocked(func(ctx context.Context) error { return r.supervisor.Remove(ctx, op.Name) })
	case "restart":
		want = r.model.restart(op.Name)
		got = cancelWhenBlocked(func(ctx context.Context) error { return r.supervisor.Restart(ctx, op.Name) })
	case "ready":
		if c := r.model.children[op.Name]; c != nil && c.live {
			worker.Ready(r.run(op.Name).ctx)
			if c.Signals && !c.ready && !c.killed {
				c.ready, c.readyAt, c.since = true, r.model.now, r.model.now
			}
		}
	case "tick":
		r.pass(1)
	case "wait":
		r.pass(6)
	default:
		r.end(op.Name, endings[op.Verb])
	}
	if !errors.Is(got, want) {
		return fmt.Errorf("got error %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
	return r.compare()
}

func (r *rig) pass(seconds int) {
	for range seconds {
		pass(time.Second)
		r.model.now = time.Now()
		r.model.advance()
	}
}

func (r *rig) end(name string, err error) {
	if c := r.model.children[name]; c != nil && c.live {
		r.run(name).end <- err
		r.model.end(c, err)
	}
}

func (r *rig) run(name string) *puppet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[name]
}

// cancelWhenBlocked cancels call as soon as it can get no further.
func cancelWhenBlocked(call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- call(ctx) }()
	synctest.Wait()
	cancel()
	err := <-result
	if errors.Is(err, context.Canceled) {
		return errGaveUp
	}
	return err
}

func (r *rig) child(t *testing.T, op operation) worker.Child {
	run := func(ctx context.Context) error {
		p := &puppet{ctx: ctx, needs: op.Spec.Needs, end: make(chan error)}
		r.enter(op.Name, p)
		defer r.leave(op.Name)
		for killed := ctx.Done(); ; killed = nil {
			select {
			case err := <-p.end:
				return err
			case <-t.Context().Done():
				return nil
			case <-killed:
				r.checkUnneeded(op.Name)
				if !op.Spec.Slow {
					return fmt.Errorf("stopping: %w", ctx.Err())
				}
			}
		}
	}
	c := worker.Child{Name: op.Name, Run: run}
	switch {
	case op.Spec.Signals || op.Kind == "run":
	case op.Spec.Once || op.Kind == "start":
		c.Run, c.Start = nil, func(context.Context) (worker.Worker, error) { return worker.Go(run), nil }
	default:
		c, _ = worker.Provide(op.Name, func(context.Context) (worker.Worker, error) { return worker.Go(run), nil }, nil)
	}
	c.Needs, c.Restart, c.SignalsReady, c.Once = op.Spec.Needs, op.Spec.Restart, op.Spec.Signals, op.Spec.Once
	if op.Spec.Timeout {
		c.StartTimeout = modelStartTimeout
	}
	return c
}

func (r *rig) noteStall(e worker.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.Kind == worker.ChildStalled && !strings.Contains(e.Reason, "once a second") {
		r.stalls[e.Child] = e.Time
	}
}

// checkStall holds that a long wait, and no other, is reported, and that the hook
// heard of it on time and not since.
func (r *rig) checkStall(c worker.Report) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	due := c.Since.Add(modelStallAfter)
	stalled := slices.Contains([]worker.State{worker.Waiting, worker.Starting, worker.Stopping}, c.State) && !due.After(time.Now())
	if stalled != (c.Stall != "") || stalled && !r.stalls[c.Name].Equal(due) {
		return fmt.Errorf("at %v, the last stall was at %v, and the report is %+v", time.Now(), r.stalls[c.Name], c)
	}
	return nil
}

func (r *rig) enter(name string, p *puppet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runs[name] != nil {
		r.faults.add(fmt.Errorf("two runs of %q overlap", name))
	}
	r.runs[name] = p
}

func (r *rig) leave(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.runs, name)
}

func (r *rig) checkUnneeded(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, p := range r.runs {
		if slices.Contains(p.needs, name) {
			r.faults.add(fmt.Errorf("%q was killed before %q, which needs it", name, other))
		}
	}
}

func (r *rig) compare() error {
	r.model.advance()
	if faults := r.faults.take(); len(faults) > 0 {
		return faults[0]
	}
	const format = "%s %s live=%t restarts=%d lacks=%v next=%v held=%v"
	var got, want []string
	for _, c := range r.supervisor.Report().Children {
		if err := r.checkStall(c); err != nil {
			return err
		}
		var next time.Duration
		if !c.NextStart.IsZero() {
			next = max(time.Until(c.NextStart), 0)
		}
		got = append(got, fmt.Sprintf(format, c.Name, c.State, r.run(c.Name) != nil, c.Restarts, c.WaitingFor, next, c.HeldUpBy))
	}
	for _, name := range slices.Sorted(maps.Keys(r.model.children)) {
		c, state := r.model.children[name], r.model.state(name)
		var lacks []string
		var next time.Duration
		if state == worker.Waiting {
			lacks = r.model.lacking(c)
		}
		if state == worker.Restarting && c.notBefore.After(r.model.now) {
			next = time.Until(c.notBefore)
		}
		want = append(want, fmt.Sprintf(format, name, state, c.live, max(c.starts-1, 0), lacks, next, r.model.heldUpBy(name)))
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("report differs from model:\n got %q\nwant %q", got, want)
	}
	return nil
}
