package record

import "github.com/chandler-go/chandler/state"

// This file extends a record's pause to all that it owns, in the kinds that can be paused.

// IsPaused reports whether row or any of its owners is paused.
func (k *Kind[V]) IsPaused(row *V) bool { return k.FindPause(row) != "" }

// FindPause returns the UID of the nearest paused record among row and its owners, if any.
func (k *Kind[V]) FindPause(row *V) state.UID {
	h := k.schema.Header(row)
	for !h.Paused {
		if h.Owner == "" {
			return ""
		}
		h = k.engine.findNode(h.Owner).Header
	}
	return h.Ref.UID
}

// notifyOfPause is for a record that was paused or resumed, or that has a new owner.
func (e *Engine) notifyOfPause(owner state.UID, wakeProvisioners bool) {
	for _, k := range e.kinds {
		k.notifyOwnedOfPause(owner, wakeProvisioners)
	}
}

func (k *Kind[V]) notifyOwnedOfPause(owner state.UID, wakeProvisioners bool) {
	if !k.schema.InheritsPause {
		return
	}
	for row := range k.OwnedBy(owner) {
		k.NotifyStatus(row)
		if wakeProvisioners {
			k.notifyProvisioners(row)
		}
		k.engine.notifyOfPause(k.schema.Header(row).Ref.UID, wakeProvisioners)
	}
}

func (k *Kind[V]) notifyProvisioners(row *V) {
	for _, role := range k.schema.Roles {
		k.NotifyProvisioner(role, row)
	}
}
