package store

import (
	"context"
	"fmt"
	"reflect"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// SetOperatorInfo says what the model's agent runs, and where it logs in.
func (s *Store) SetOperatorInfo(ctx context.Context, info state.OperatorInfo) error {
	own := info.Clone()
	if err := own.Validate(); err != nil {
		return fmt.Errorf("model operator: %w", err)
	}
	return s.editOperator(ctx, func(root *rules.Root) bool {
		previous := root.OperatorInfo()
		root.SetOperatorInfo(*own)
		return !reflect.DeepEqual(previous, root.OperatorInfo())
	})
}

// RotateOperatorPassword asks for the agent to get a new password. The old one is
// accepted until the agent runs with the new; see [Store.WaitOperator].
func (s *Store) RotateOperatorPassword(ctx context.Context) error {
	return s.editOperator(ctx, func(root *rules.Root) bool {
		root.Operator.Rotation++
		return true
	})
}

func (s *Store) editOperator(ctx context.Context, edit func(*rules.Root) (changed bool)) error {
	return s.session.Write(ctx, func() error {
		err := getTables(s).Engine.RequireAlive()
		if root := *getTables(s).Roots.GetRoot(); err == nil && edit(&root) {
			root.Operator.Changes++
			getTables(s).Roots.Save(&root)
		}
		return err
	})
}

// WaitOperator waits until the model's agent runs as the record now says, with
// every rotation finished. It waits through errors, as [Store.WaitLive] does.
func (s *Store) WaitOperator(ctx context.Context) error {
	role := getTables(s).Roots.Operator
	getStatus := func(root *rules.Root) state.Status {
		if mark := role.GetStaleness(root.UUID); mark != nil {
			return mark.Status(role.Provisioner)
		}
		if root.Operator.Report.Generation != root.Operator.Generation() {
			return record.WaitingFor(role.Provisioner)
		}
		return root.Operator.Report.Status
	}
	return waitWhileAlive(ctx, s, "the operator of model", getTables(s).Roots.Kind, s.model.Ref(), getStatus, func(root *rules.Root) bool {
		return getStatus(root).Value == state.StatusRunning
	})
}

// RemoveModel starts to remove every application and resource, all storage (each as
// its record says) and the model's agent. That is final, also after the store is
// opened again: adding a record, setting the agent's info and rotating its password
// then fail with [state.ErrNotAlive]. The model's identity and the notes of released
// storage remain. It is safe to repeat; see [Store.WaitRemoved].
func (s *Store) RemoveModel(ctx context.Context) error {
	return s.session.Write(ctx, func() error {
		getTables(s).Engine.RemoveAll()
		return nil
	})
}

// getModelRemoval reports whether all of the model is gone, or else what remains.
func (s *Store) getModelRemoval() (_ state.Status, gone bool) {
	switch root, count := getTables(s).Roots.GetRoot(), getTables(s).Engine.Count(); {
	case root.Life == state.Alive:
		return state.Waiting("the model is alive"), false
	case root.Operator.Report.Status.Value == state.StatusError:
		return root.Operator.Report.Status, false
	case len(root.Operator.Holds) > 0:
		return state.Waiting(fmt.Sprintf("held by %q", root.Operator.Holds)), false
	default:
		return state.Waiting(fmt.Sprintf("records left: %d", count)), count == 0
	}
}

// ForceHoldOff takes the hold of a retired worker off the model, an application, a
// resource, or storage and its attachments, so that the record can go. Whatever that worker
// made is left in the cloud as an orphan. It fails with NotFound if the record
// has no such hold.
func (s *Store) ForceHoldOff(ctx context.Context, record state.Ref, hold state.Hold) error {
	if err := hold.Validate(); err != nil {
		return err
	}
	return s.session.Write(ctx, func() error { return getTables(s).Engine.ForceHoldOff(record, hold) })
}
