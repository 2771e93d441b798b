package modelsync

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
)

// findIrreversibleChanges returns the changes of e that a truncation could have caused,
// and that restoring the file would not undo. Destructions come first.
func (s *Syncer) findIrreversibleChanges(ctx context.Context, e *edit) (store.Plan, error) {
	plan, err := s.config.Store.Plan(ctx, e.model.Applications)
	if err != nil {
		return nil, err
	}
	// A key that is cut off takes its default, or the value that a merge key supplies.
	mayHaveMergeKey := bytes.Contains(e.content, []byte("<<"))
	var destructions, growths store.Plan
	for _, change := range plan {
		switch change.Action {
		case store.ActionDestroy:
			destructions = append(destructions, change)
		case store.ActionGrow:
			growths = append(growths, change)
		}
	}
	if len(growths) == 0 && !mayHaveMergeKey {
		return destructions, nil
	}
	records, err := s.config.Store.StorageRecords(ctx)
	if err != nil {
		return nil, err
	}
	if mayHaveMergeKey {
		return slices.Concat(destructions, findNewlyDestructible(records, e.model), growths), nil
	}
	isDefaulted := s.findDefaultedSizes(records, e)
	return append(destructions, slices.DeleteFunc(growths, func(growth store.Change) bool { return !isDefaulted[growth.Storage] })...), nil
}

// findNewlyDestructible returns a change for each existing filesystem whose OnRemove
// model changes to Destroy.
func findNewlyDestructible(records []state.Storage, model modelfile.Model) (changes store.Plan) {
	for _, record := range records {
		if record.Life == state.Alive && record.Info != nil && record.OnRemove != state.Destroy && findEntry(model, record).OnRemove == state.Destroy {
			changes = append(changes, store.Change{
				Application: record.Scope.Application.Name, Action: store.ActionDestroy, Storage: record.Ref.Name, Detail: "once it is removed, since on-remove changes",
			})
		}
	}
	return changes
}

// findDefaultedSizes returns the names of the records for which e states no size. Those
// are the ones whose size changes with the default.
func (s *Syncer) findDefaultedSizes(records []state.Storage, e *edit) map[string]bool {
	defaults := s.source.defaults
	defaults.DefaultSize++
	reparsed, _ := modelfile.Parse(e.content, defaults) // The content has been parsed once.
	isDefaulted := map[string]bool{}
	for _, record := range records {
		isDefaulted[record.Ref.Name] = findEntry(reparsed, record).Size != findEntry(e.model, record).Size
	}
	return isDefaulted
}

// findEntry returns the entry of model that describes record, or zero.
func findEntry(model modelfile.Model, record state.Storage) state.StorageSpec {
	index, found := slices.BinarySearchFunc(model.Applications, record.Scope.Application.Name, func(app store.Application, name string) int {
		return cmp.Compare(app.Name, name)
	})
	if !found {
		return state.StorageSpec{}
	}
	return model.Applications[index].Spec.Storage[record.Slot.Storage]
}
