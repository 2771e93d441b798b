package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	defaultSteadyAfter = 30 * time.Second
	defaultStopTimeout = 30 * time.Second
	defaultStallAfter  = 30 * time.Second
	defaultWindow      = time.Minute
)

// SupervisorConfig configures a [Supervisor]. The zero value works.
type SupervisorConfig struct {
	// Name, if set, goes in log records, and in front of each child's name in
	// its pprof label: worker=name/child. It starts the [Path] of each child, unless
	// an owner has a name of its own for the supervisor.
	Name string

	// Backoff spaces the restarts of each child. An error marked by
	// [backoff.After] can lengthen a delay.
	Backoff backoff.Policy

	// SteadyAfter is how long a child must stay ready for its backoff to start
	// again from the shortest delay. Default 30s.
	SteadyAfter time.Duration

	// Budget makes the supervisor fail when its children fail too often. By
	// default it never gives up.
	Budget Budget

	// StopTimeout bounds the whole shutdown, and each Remove, Replace and Restart.
	// After it they return a [StuckError], and a shutdown kills the children that were
	// still waiting their turn to stop. Default 30s. In a shutdown, the default counts
	// from the latest [Report.StopBy] of a worker under the supervisor, such as the
	// end of a unit's grace.
	StopTimeout time.Duration

	// StallAfter is how long a child may be waiting, starting or stopping before
	// that is logged, once, and shown in [Report.Stall]. Nothing is done to the
	// child: see [Child.StartTimeout]. Default 30s.
	StallAfter time.Duration

	// OnEvent is told what happens to the children. Calls come one at a time, in
	// order, on a goroutine that nothing else depends on, so it may block or call the
	// supervisor. Once it is more than 4,096 events behind, plus four for each child,
	// the oldest are dropped: see [Event.Dropped]. Wait gives it up to a second to
	// catch up. If it panics the children carry on, and Wait returns the first such
	// panic.
	OnEvent func(Event)

	// Logger gets failures: Warn for those that are restarted, otherwise Error.
	// Stalls are Warn. Each line has the child's [Path]. Children get it from
	// [Logger]. Default slog.Default().
	Logger *slog.Logger
}

// Budget limits the restarts after failure of all of a supervisor's children
// together. The failure that would exceed it stops the supervisor with that
// error, for its own owner to deal with.
type Budget struct {
	// Restarts is how many are allowed in any Window. Zero means no limit.
	Restarts int
	// Window defaults to a minute.
	Window time.Duration
}

// Validate returns a NotValid error that names the first bad field.
func (c SupervisorConfig) Validate() error {
	var rule string
	switch {
	case c.SteadyAfter < 0:
		rule = "SteadyAfter must not be negative"
	case c.StopTimeout < 0:
		rule = "StopTimeout must not be negative"
	case c.StallAfter < 0:
		rule = "StallAfter must not be negative"
	case c.Budget.Restarts < 0:
		rule = "Budget.Restarts must not be negative"
	case c.Budget.Window < 0:
		rule = "Budget.Window must not be negative"
	case c.Budget.Window > 0 && c.Budget.Restarts == 0:
		rule = "Budget.Restarts must be set if Budget.Window is"
	default:
		return errors.Annotate(c.Backoff.Validate(), "Backoff")
	}
	return errors.NewNotValid(nil, rule)
}

func (c SupervisorConfig) withDefaults() SupervisorConfig {
	c.SteadyAfter = cmp.Or(c.SteadyAfter, defaultSteadyAfter)
	c.StopTimeout = cmp.Or(c.StopTimeout, defaultStopTimeout)
	c.StallAfter = cmp.Or(c.StallAfter, defaultStallAfter)
	c.Budget.Window = cmp.Or(c.Budget.Window, defaultWindow)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Name != "" {
		c.Logger = c.Logger.With("supervisor", c.Name)
	}
	return c
}

// RestartPolicy says whether a child that has ended is started again. None restarts a
// child whose error is [backoff.Permanent], or that may have left something running:
// one that ended with a [StuckError], or whose Kill panicked. Each of Chandler's
// workers gives a permanent error for a bad Config.
type RestartPolicy uint8

const (
	// RestartOnFailure restarts a child unless it returns nil by itself.
	RestartOnFailure RestartPolicy = iota
	// RestartAlways also restarts one that returns nil, with the same backoff.
	RestartAlways
	// RestartNever starts a child at most once, even if it is stopped only
	// because of a child that it needs. [Supervisor.Restart] refuses it.
	RestartNever
)

// Child describes something for a [Supervisor] to keep running.
type Child struct {
	// Name is unique among the supervisor's children.
	Name string

	// Run does the child's work until its context ends. Set either Run or Start.
	Run func(context.Context) error

	// Start starts the child, which is ready when Start returns. That holds even if it
	// returns a supervisor whose children are not ready: see ReadyWithChildren. The
	// context lasts until the worker has stopped, and ends early only if the child is
	// stopped while Start is still running, or is stuck at shutdown. With an error,
	// the Worker is ignored.
	Start func(context.Context) (Worker, error)

	// SignalsReady says that Run calls [Ready]. Otherwise it is ready at once.
	SignalsReady bool

	// ReadyWithChildren says that Start returns a [Supervisor], which is ready once
	// each of its children has been ready, finished or been removed. Dynamic ones
	// do not count. It stays ready when they restart.
	ReadyWithChildren bool

	// Once marks a task, such as a migration. It is Starting until it returns nil,
	// and then Stopped, and those that need it start. A failure is retried as
	// Restart says. After it has succeeded, neither it nor its dependants restart
	// with its needs; only [Supervisor.Restart] runs it again.
	Once bool

	// StartTimeout, unless it is zero, bounds each wait for the child to be ready, or
	// with Once to succeed. The child is then stopped, and has failed with an error of
	// kind Timeout. Waiting for its needs does not count. It needs Start, SignalsReady
	// or Once.
	StartTimeout time.Duration

	// Needs names children of the same supervisor, which may be added later. The child
	// runs only while all of them are ready: it starts after them, stops before them
	// and, unless it has ended for good, restarts with them. While one is absent, has
	// failed for good or has finished without Once, the child is Waiting.
	Needs []string

	// Restart defaults to [RestartOnFailure].
	Restart RestartPolicy

	// Critical makes the supervisor stop all its children when this one fails for
	// good, and Wait return that error.
	Critical bool

	// Dynamic marks one of many children that come and go, such as one for each
	// tenant. It changes only how the child is reported, and that readiness does
	// not wait for it: see [Report.Dynamic] and ReadyWithChildren.
	Dynamic bool

	// Backoff, unless it is zero, is used in place of the supervisor's.
	Backoff backoff.Policy

	provider *provider // set by Provide
}

// Validate returns a NotValid error that names the first bad field.
func (c Child) Validate() error {
	var rule string
	switch {
	case c.Name == "":
		rule = "Name must not be empty"
	case c.provider != nil && c.provider.lacksOpen:
		rule = "Provide must be given a function that opens the value"
	case c.provider != nil && c.provider.name != c.Name:
		rule = fmt.Sprintf("Name must stay %q, as given to Provide", c.provider.name)
	case c.provider != nil && c.Once:
		rule = "Once must not be used with Provide, whose value lasts only while the child runs"
	case (c.Run == nil) == (c.Start == nil):
		rule = "exactly one of Run and Start must be set"
	case c.SignalsReady && c.Run == nil:
		rule = "SignalsReady must be used with Run"
	case c.ReadyWithChildren && c.Start == nil:
		rule = "ReadyWithChildren must be used with Start"
	case c.Once && (c.SignalsReady || c.ReadyWithChildren):
		rule = "Once must not be used with SignalsReady or ReadyWithChildren: the child is ready when it has succeeded"
	case c.Once && c.Restart == RestartAlways:
		rule = "Once must not be used with RestartAlways"
	case c.StartTimeout < 0:
		rule = "StartTimeout must not be negative"
	case c.StartTimeout > 0 && c.Run != nil && !c.SignalsReady && !c.Once:
		rule = "StartTimeout must be used with Start, SignalsReady or Once: otherwise the child is ready at once"
	case slices.Contains(c.Needs, ""):
		rule = "Needs must not hold an empty name"
	case slices.Contains(c.Needs, c.Name):
		rule = "Needs must not form a cycle: the child needs itself"
	case c.Restart > RestartNever:
		rule = "Restart must be RestartOnFailure, RestartAlways or RestartNever"
	default:
		if err := c.Backoff.Validate(); err != nil {
			return fmt.Errorf("child %q: Backoff: %w", c.Name, err)
		}
		return nil
	}
	return errors.NewNotValid(nil, fmt.Sprintf("child %q: %s", c.Name, rule))
}
