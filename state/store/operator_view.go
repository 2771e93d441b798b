package store

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// ModelOperatorView is a store as the model operator provisioner's State. A host
// also uses it to read the agent's status, and to check its password at login.
type ModelOperatorView struct{ view }

// ModelOperator returns the view for the model operator provisioner.
func (s *Store) ModelOperator() ModelOperatorView { return ModelOperatorView{view{s}} }

func viewOperator(s *Store) record.View[rules.Root] {
	return newRecordView(s, getTables(s).Roots.Kind, getTables(s).Roots.Operator)
}

// WatchModelOperator implements modeloperator.State.
func (v ModelOperatorView) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return viewOperator(v.store).Watch(ctx, sink)
}

// ModelOperator implements modeloperator.State.
func (v ModelOperatorView) ModelOperator(ctx context.Context) (state.ModelOperator, bool, error) {
	return viewOperator(v.store).Get(ctx, v.Model().Ref(), func(root *rules.Root) state.ModelOperator {
		o := root.Operator
		o.Report.Status, o.Report.Stale = o.Report.Status.Clone(), viewOperator(v.store).Role.IsStale(root.UUID)
		return state.ModelOperator{
			Life: root.Life, Generation: o.Generation(), Info: root.OperatorInfo(), Rotation: o.Rotation,
			Passwords: len(o.PasswordHashes), PasswordRevision: o.PasswordRevision,
			Holds: slices.Clone(o.Holds), Report: o.Report,
		}
	})
}

// HoldModelOperator implements modeloperator.State.
func (v ModelOperatorView) HoldModelOperator(ctx context.Context, hold state.Hold) error {
	return viewOperator(v.store).Hold(ctx, v.Model().Ref(), v.Model().UUID, hold)
}

// LiftModelOperatorHold implements modeloperator.State.
func (v ModelOperatorView) LiftModelOperatorHold(ctx context.Context, hold state.Hold) error {
	return viewOperator(v.store).LiftHold(ctx, v.Model().Ref(), v.Model().UUID, hold)
}

func hashPassword(root *rules.Root, password state.Secret) []byte {
	mac := hmac.New(sha256.New, []byte(root.UUID))
	mac.Write([]byte(password.Reveal()))
	return mac.Sum(nil)
}

// acceptsPassword takes the same time whichever hash matches, and however nearly.
func acceptsPassword(root *rules.Root, password state.Secret) bool {
	hash, matches := hashPassword(root, password), 0
	for _, accepted := range root.Operator.PasswordHashes {
		matches |= subtle.ConstantTimeCompare(hash, accepted)
	}
	return matches == 1
}

// CheckPassword reports whether the agent may log in with a password, and implements
// modeloperator.State. It compares in constant time, and is false once the agent has
// gone. The store keeps only HMAC-SHA256 hashes, keyed by the model's UUID. They are
// not stretched, since the provisioner's passwords are random. A shared store asks its
// database first, even in a term, and fails with [ErrRolledBack] while a rollback is pending.
func (v ModelOperatorView) CheckPassword(ctx context.Context, password state.Secret) (accepted bool, err error) {
	var rollback error
	err = viewOperator(v.store).Session.ReadLatest(ctx, func() {
		rollback = viewOperator(v.store).Session.CheckRollback()
		accepted = rollback == nil && acceptsPassword(getTables(v.store).Roots.GetRoot(), password)
	})
	return accepted, cmp.Or(err, rollback)
}

// AddPassword implements modeloperator.State.
func (v ModelOperatorView) AddPassword(ctx context.Context, password state.Secret) error {
	if password.IsZero() {
		return invalid.Errorf("model operator: password must not be empty")
	}
	return viewOperator(v.store).Edit(ctx, v.Model().Ref(), func(root *rules.Root) (bool, error) {
		if acceptsPassword(root, password) {
			return false, nil
		}
		root.Operator.PasswordHashes = append(slices.Clip(root.Operator.PasswordHashes), hashPassword(root, password))
		root.Operator.PasswordRevision++
		return true, nil
	})
}

// KeepOnlyPassword implements modeloperator.State.
func (v ModelOperatorView) KeepOnlyPassword(ctx context.Context, password state.Secret, revision int64) error {
	return viewOperator(v.store).Edit(ctx, v.Model().Ref(), func(root *rules.Root) (bool, error) {
		o := &root.Operator
		switch {
		case revision != o.PasswordRevision:
			return false, invalid.Errorf("model operator: password revision %d: must be the record's, %d", revision, o.PasswordRevision)
		case !acceptsPassword(root, password):
			return false, invalid.Errorf("model operator: the password to keep must be one that is accepted")
		case len(o.PasswordHashes) == 1:
			return false, nil
		}
		o.PasswordHashes = [][]byte{hashPassword(root, password)}
		o.PasswordRevision++
		return true, nil
	})
}

// ReportModelOperator implements modeloperator.State. A report that arrives after
// one on a later generation is dropped.
func (v ModelOperatorView) ReportModelOperator(ctx context.Context, report state.OperatorReport) error {
	next := report
	next.Status, next.Stale = report.Status.Clone(), false
	return viewOperator(v.store).Report(ctx, v.Model().Ref(), report.Generation, report.Stale, func(root *rules.Root) bool {
		previous := root.Operator.Report
		root.Operator.Report = next
		return !next.Equal(previous)
	})
}
