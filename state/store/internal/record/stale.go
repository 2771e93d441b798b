package record

import (
	"cmp"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// markKey identifies one report. The UID is a record's or a part's.
type markKey struct {
	uid         state.UID
	provisioner string
}

// Mark says that a report is stale: an earlier run, term or session wrote it, or its replacement
// could not be saved. A state file has no marks, so confirming a report writes nothing.
// A shared backend stores those that a term starts with, so that every replica has them.
type Mark struct {
	// Parent is set for a part, and is the UID of its record.
	Parent state.UID `json:"storage,omitempty"`
	// WriteError is the cause of a failed write. Only this process has such a mark.
	WriteError error `json:"-"`
	// previous is the stale mark that this write-failure mark replaced.
	previous *Mark
}

var earlierRun = &Mark{}

// Status returns the status that replaces a stale report's own.
func (m *Mark) Status(provisioner string) state.Status {
	if m.WriteError != nil {
		return state.Status{Value: state.StatusError, Message: "cannot save the status: " + m.WriteError.Error()}
	}
	return WaitingFor(provisioner)
}

// WaitingFor returns the status of a record that provisioner has not reported on.
func WaitingFor(provisioner string) state.Status {
	return state.Waiting("waiting for the " + provisioner + " provisioner")
}

func (e *Engine) declareMarks() {
	e.Marks = e.db.NewTable(db.Schema[markKey, Mark]{
		Codec: db.NewKeyCodec[markKey, Mark]("stale",
			func(key markKey) string { return string(key.uid) + "/" + key.provisioner },
			func(id string) markKey {
				uid, provisioner, _ := strings.Cut(id, "/")
				return markKey{state.UID(uid), provisioner}
			}),
		SharedOnly: true,
		OnChange: func(changes []db.Change[markKey, Mark]) {
			for _, c := range changes {
				parent := cmp.Or(c.Next, c.Previous).Parent
				for _, k := range e.kinds {
					k.notifyMarkChange(cmp.Or(parent, c.Key.uid), c.Key.provisioner, parent != "", c.Next != nil && c.Next.WriteError == nil)
				}
			}
		},
	})
	e.db.Hooks = db.Hooks{
		OnRunStart: func() {
			for _, k := range e.kinds {
				k.markAllStale()
			}
		},
		OnWriteEnd: e.AdvanceRemovals,
		OnTermEnd: func() {
			// No other leader knows the write-failure marks, so none would clear them.
			for key, mark := range e.Marks.All() {
				if mark.WriteError != nil {
					e.Marks.Put(key, mark.previous)
				}
			}
		},
		OnLeaderChange: func() {
			for _, k := range e.kinds {
				k.notifyAllStatuses()
			}
		},
	}
}

// GetMark returns the mark of a record or a part. It ignores whether there is a leader, so
// that a rule gets the same result on every replica.
func (r *Role[V]) GetMark(uid state.UID) *Mark {
	return r.engine.Marks.Get(markKey{uid, r.Provisioner})
}

// GetWriteFailure returns the mark of a report whose replacement was not saved, or nil.
func (r *Role[V]) GetWriteFailure(uid state.UID) *Mark {
	if mark := r.GetMark(uid); mark != nil && mark.WriteError != nil {
		return mark
	}
	return nil
}

// GetStaleness returns nil for a confirmed report. Without a leader, every report is stale.
func (r *Role[V]) GetStaleness(uid state.UID) *Mark {
	if mark := r.GetMark(uid); mark != nil || r.engine.db.HasLeader() {
		return mark
	}
	return earlierRun
}

// IsStale reports whether GetStaleness returns a mark.
func (r *Role[V]) IsStale(uid state.UID) bool { return r.GetStaleness(uid) != nil }

// Confirm deletes the mark of a record or a part.
func (r *Role[V]) Confirm(uid state.UID) {
	if r.GetMark(uid) != nil {
		r.putMark(uid, nil)
	}
}

func (r *Role[V]) putMark(uid state.UID, mark *Mark) {
	r.engine.Marks.Put(markKey{uid, r.Provisioner}, mark)
}

func (r *Role[V]) markWriteFailure(uid state.UID, cause error) {
	previous := r.GetMark(uid)
	if previous != nil && previous.WriteError != nil {
		previous = previous.previous
	}
	if r.engine.Contains(uid) {
		r.putMark(uid, &Mark{WriteError: cause, previous: previous})
	}
}

func (k *Kind[V]) markAllStale() {
	for _, role := range k.schema.Roles {
		k.MarkStale(role, nil)
	}
}

// MarkStale marks role's reports as stale, in each row that include accepts and in its parts.
// A nil include accepts every row.
func (k *Kind[V]) MarkStale(role *Role[V], include func(row *V) bool) {
	markStale := func(uid state.UID, mark *Mark) {
		if previous := role.GetMark(uid); previous == nil || previous.WriteError != nil {
			role.putMark(uid, mark)
		}
	}
	for row := range k.iterateRows() {
		if include != nil && !include(row) {
			continue
		}
		uid := k.schema.Header(row).Ref.UID
		if _, reported := role.Generations(row); reported > 0 {
			markStale(uid, earlierRun)
		}
		for _, part := range role.getParts(row) {
			if part.IsReported {
				markStale(part.UID, &Mark{Parent: uid})
			}
		}
	}
}

// clearMarksOfDeletedParts is called before next replaces the row of uid.
func (k *Kind[V]) clearMarksOfDeletedParts(uid state.UID, next *V) {
	if k.engine.Marks.Len() == 0 || !k.contains(uid) {
		return
	}
	for _, role := range k.schema.Roles {
		for _, part := range role.getParts(k.Get(uid)) {
			if !slices.ContainsFunc(role.Parts(next), func(other Part) bool { return other.UID == part.UID }) {
				role.Confirm(part.UID)
			}
		}
	}
}

// notifyMarkChange also wakes the provisioner if needsPass is set, because an agent's
// provisioner outlasts the term or the other agent whose end made its report stale.
func (k *Kind[V]) notifyMarkChange(uid state.UID, provisioner string, isPart, needsPass bool) {
	row := k.Get(uid)
	k.NotifyStatus(row)
	for _, role := range k.schema.Roles {
		if row == nil || role.Provisioner != provisioner {
			continue
		}
		if needsPass {
			k.NotifyProvisioner(role, row)
		}
		if role.OnMarkChange != nil {
			role.OnMarkChange(row, isPart)
		}
	}
}
