package store

import (
	"cmp"
	"context"
	"errors"

	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/schedule"
)

// Lead waits until this store leads the model, and then calls f. That begins a term.
// Run the provisioners in f, on the store that it is given: once the term is over,
// that store refuses every write with [ErrNotLeader]. A store in memory or on a file
// leads at once. A [schedule.Job] that runs under f's context keeps its last run in the
// store, so the next leader neither repeats nor misses a scheduled time.
// No replica leads while a rollback is pending: see [ErrRolledBack].
//
// If the lease is lost, f's context ends, and Lead campaigns again once f has returned.
// It does so too if f fails with [ErrUnavailable] or [ErrUnknown]. Otherwise it hands the
// lease on when f returns, and returns f's error. It returns nil when ctx ends, and keeps
// the lease until f has stopped.
//
// Another replica may take a lost lease while f still runs, so f must stop all its
// calls to the cloud as soon as its context ends.
func (s *Store) Lead(ctx context.Context, f func(context.Context, *Store) error) error {
	return s.lead(ctx, &db.LeadLog{Logger: s.config.Logger}, f)
}

func (s *Store) lead(ctx context.Context, log *db.LeadLog, f func(context.Context, *Store) error) error {
	log.Logger = cmp.Or(log.Logger, worker.Logger(ctx))
	return s.session.Lead(ctx, log, func(ctx context.Context, session db.Session) error {
		term := &Store{core: s.core, session: session, release: s.release}
		return f(schedule.WithHistory(ctx, jobHistory{term}), term)
	})
}

// Leadership says who leads a model.
type Leadership struct {
	// Leader is its Config.Replica, and empty if nobody leads.
	Leader string
	// Self says that it is this store.
	Self bool
	// Term counts the leaders that a shared store has had.
	Term int64
}

// Leadership uses the store's last read, and so never waits for a database.
func (s *Store) Leadership() (l Leadership) {
	l.Leader, l.Self, l.Term = s.session.GetLeadership()
	return l
}

// WaitLeader waits until this store has seen that a leader is alive. Until then, a shared store
// reads every report as stale, so call it before a short-lived process lists statuses. It returns
// at once for a store that is not shared.
func (s *Store) WaitLeader(ctx context.Context) error {
	return s.session.Wait(ctx, s.model.UUID, s.session.HasLeader)
}

// PendingRollback returns an [ErrRolledBack] that describes the rollback which the host has
// not accepted yet, or nil. It uses the store's last read, and never waits for a database.
func (s *Store) PendingRollback() (err error) {
	s.session.Peek(func() { err = s.session.CheckRollback() })
	return err
}

// AcceptRollback resumes provisioning and logins on every replica, with the model as the
// database now has it. Repeat the lost writes first. It changes nothing if no rollback is pending.
func (s *Store) AcceptRollback(ctx context.Context) error { return s.session.AcceptRollback(ctx) }

// LeadWorkers returns a worker that calls [Store.Lead], and in each term supervises the
// children that it is given for that term's store. When the term ends they are all
// cancelled at once, whatever their needs. Its report says who leads, and what this
// process waits for if it does not.
func (s *Store) LeadWorkers(config worker.SupervisorConfig, children func(*Store) []worker.Child) worker.Worker {
	log := &db.LeadLog{Logger: cmp.Or(s.config.Logger, config.Logger)}
	return leader{store: s, log: log, routine: worker.Go(func(ctx context.Context) error {
		return s.lead(ctx, log, func(ctx context.Context, term *Store) error {
			return supervise(ctx, config, children(term))
		})
	}).(routine)}
}

func supervise(ctx context.Context, config worker.SupervisorConfig, children []worker.Child) error {
	supervisor, err := worker.NewSupervisor(config)
	if err != nil {
		return err
	}
	supervisor.SetOwner(ctx)
	defer context.AfterFunc(ctx, supervisor.Abort)()
	for _, child := range children {
		// A child that has already failed for good says why through Wait.
		if err := supervisor.Add(child); err != nil && !errors.Is(err, worker.ErrStopped) {
			return errors.Join(err, worker.Stop(supervisor))
		}
	}
	return worker.Run(ctx, supervisor)
}

// routine is what worker.Go returns.
type routine interface {
	worker.Worker
	worker.Reporter
	worker.Owned
}

type leader struct {
	routine
	store *Store
	log   *db.LeadLog
}

func (l leader) Report() worker.Report {
	report, now := l.routine.Report(), l.store.Leadership()
	report.Lead = &worker.LeadReport{Leader: now.Leader, Self: now.Self, Term: now.Term}
	if !now.Self {
		report.Lead.WaitingFor = l.log.WaitingFor()
	}
	return report
}
