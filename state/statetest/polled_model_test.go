package statetest_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// modelRow is to the model operator's State what table is to the others.
type modelRow struct {
	fault     string
	mu        sync.Mutex
	version   int
	row       state.ModelOperator
	passwords []state.Secret
}

func newModelRow(fault string) *modelRow {
	return &modelRow{fault: fault, row: state.ModelOperator{Life: state.Alive, Generation: 1, PasswordRevision: 7}}
}

func (db *modelRow) with(use func() error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.row.Life != state.Alive && len(db.row.Holds) == 0 {
		return errors.NotFoundf("model")
	}
	return use()
}

func (db *modelRow) do(use func()) error {
	return db.with(func() error {
		use()
		return nil
	})
}

func (db *modelRow) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	list := func(context.Context) (versions map[state.Ref]int, _ error) {
		_ = db.do(func() { versions = map[state.Ref]int{{UID: "1", Name: "shop"}: db.version} })
		return versions, nil
	}
	return reconcile.Poll(reconcile.PollConfig[state.Ref, int]{Interval: time.Millisecond, List: list})(ctx, sink)
}

func (db *modelRow) ModelOperator(context.Context) (o state.ModelOperator, found bool, _ error) {
	err := db.do(func() {
		o = db.row
		o.Info, o.Holds, o.Report.Status = o.Info.Clone(), slices.Clone(o.Holds), o.Report.Status.Clone()
		if o.Info != nil {
			slices.Reverse(o.Info.APIAddresses)
		}
	})
	return o, err == nil, nil
}

func (db *modelRow) HoldModelOperator(_ context.Context, hold state.Hold) error {
	return db.with(func() error {
		if db.row.Life != state.Alive {
			return state.ErrNotAlive
		}
		db.row.Holds = slices.Compact(slices.Sorted(slices.Values(append(db.row.Holds, hold))))
		return nil
	})
}

func (db *modelRow) LiftModelOperatorHold(_ context.Context, hold state.Hold) error {
	_ = db.do(func() { db.row.Holds = slices.DeleteFunc(db.row.Holds, func(h state.Hold) bool { return h == hold }) })
	return nil
}

func (db *modelRow) accepts(password state.Secret) bool {
	return slices.ContainsFunc(db.passwords, func(p state.Secret) bool {
		return p == password || db.fault == "ignores case" && strings.EqualFold(p.Reveal(), password.Reveal())
	})
}

func (db *modelRow) setPasswords(passwords ...state.Secret) {
	db.passwords, db.row.Passwords = passwords, len(passwords)
	db.row.PasswordRevision++
	switch db.fault {
	case "counts for a revision":
		db.row.PasswordRevision = int64(len(passwords))
	case "wakes on passwords":
		db.version++
	}
}

func (db *modelRow) CheckPassword(_ context.Context, password state.Secret) (accepted bool, err error) {
	if db.fault == "lets the removed log in" {
		return db.accepts(password), nil
	}
	err = db.do(func() { accepted = db.accepts(password) })
	return accepted, err
}

func (db *modelRow) AddPassword(_ context.Context, password state.Secret) error {
	return db.do(func() {
		if db.fault == "replaces the password" {
			db.passwords = nil
		}
		if !db.accepts(password) {
			db.setPasswords(append(db.passwords, password)...)
		}
	})
}

func (db *modelRow) KeepOnlyPassword(_ context.Context, password state.Secret, revision int64) error {
	return db.with(func() error {
		if revision != db.row.PasswordRevision && db.fault != "ignores the revision" || !db.accepts(password) && db.fault != "keeps any password" {
			return errors.NotValidf("password or revision")
		}
		db.setPasswords(password)
		return nil
	})
}

func (db *modelRow) ReportModelOperator(_ context.Context, report state.OperatorReport) error {
	report.Status = report.Status.Clone()
	return db.do(func() { db.row.Report = report })
}

func (db *modelRow) harness(timeout time.Duration) statetest.ModelOperatorHarness {
	edit := func(change func()) error {
		return db.do(func() {
			db.version++
			change()
		})
	}
	h := statetest.ModelOperatorHarness{
		State: db, Patience: timeout,
		SetInfo: func(_ context.Context, info state.OperatorInfo) error {
			if db.fault == "loses the pull password" {
				info.Pull.Password = state.NewSecret("[redacted]")
			}
			return edit(func() { db.row.Info, db.row.Generation = &info, db.row.Generation+1 })
		},
		Rotate: func(context.Context) error {
			return edit(func() {
				if db.row.Rotation++; db.fault != "rotates in one generation" {
					db.row.Generation++
				}
			})
		},
		Remove: func(context.Context) error { return edit(func() { db.row.Life = state.Dying }) },
	}
	if db.fault == "wakes on passwords" {
		h.Quiet = timeout // The fault must show on a busy machine too.
	}
	return h
}
