package rules

import (
	"fmt"
	"maps"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// MaxFilesystems limits the storage records of a model.
const MaxFilesystems = 100_000

// CountFilesystems returns how many storage records spec, which may be nil, needs at scale.
func CountFilesystems(spec *state.Spec, scale int) int {
	if spec == nil {
		return 0
	}
	return len(spec.Storage) * scale
}

// CheckFilesystemCount rejects a count over MaxFilesystems.
func CheckFilesystemCount(count int) error {
	if count > MaxFilesystems {
		return invalid.Errorf("storage: makes %d filesystems and volumes in the model, and the limit is %d", count, MaxFilesystems)
	}
	return nil
}

// checkCapacity rejects a revision that would add records beyond the limit.
func (s *Storage) checkCapacity(app *Application, next Revision) error {
	missing := CountFilesystems(next.Spec, next.Scale)
	if missing == 0 || s.Len()+missing <= MaxFilesystems {
		return nil
	}
	for slot := range s.Slots[app.UID] {
		if _, listed := next.Spec.Storage[slot.Storage]; listed && slot.Ordinal < next.Scale {
			missing--
		}
	}
	if missing == 0 {
		return nil
	}
	return CheckFilesystemCount(s.Len() + missing)
}

// checkRevision also rejects a revision that existing storage cannot be changed to match.
func (s *Storage) checkRevision(app *Application, next Revision) error {
	for _, item := range s.ListOf(app.UID) {
		if spec, listed := next.Spec.Storage[item.Slot.Storage]; listed && item.Life == state.Alive && item.Info != nil {
			if refusal := explainRefusal(item, spec, app.findMinSize(item)); refusal != "" {
				return errors.WithType(fmt.Errorf("storage %q: %s; the data is untouched", item.Slot.Storage, refusal), errors.NotSupported)
			}
		}
	}
	return s.checkCapacity(app, next)
}

// findMinSize allows the size of the current or the stable revision, so that a failed edit can be
// reverted. Storage that it has already grown stays larger.
func (app *Application) findMinSize(item *state.Storage) state.Size {
	size := item.Request.Size
	for _, spec := range []*state.Spec{app.Spec, app.stableSpec()} {
		if spec != nil && spec.Storage[item.Slot.Storage].Size > 0 {
			size = min(size, spec.Storage[item.Slot.Storage].Size)
		}
	}
	return size
}

func explainRefusal(item *state.Storage, spec state.StorageSpec, minSize state.Size) string {
	switch current, desired := item.Request, spec.Request(item.Slot.Ordinal); {
	case desired.Provider != current.Provider:
		return fmt.Sprintf("provider cannot change from %q to %q", current.Provider, desired.Provider)
	case desired.Size < minSize:
		return fmt.Sprintf("size cannot change from %s to %s, since storage cannot shrink", current.Size, desired.Size)
	case desired.VolumeBacked != current.VolumeBacked || !maps.Equal(desired.Attributes, current.Attributes):
		return "attributes and volume-backed cannot change"
	case desired.Import != "" && desired.Import != current.Import && desired.Import != item.Info.ProviderID:
		return fmt.Sprintf("unit %d cannot import %q, since it already has %q", item.Slot.Ordinal, desired.Import, item.Info.ProviderID)
	case isAttached(item) && item.Attachments[0].ReadOnly != spec.ReadOnly:
		return "read-only cannot change while it is attached; scale to 0 first"
	}
	return ""
}
