package rules

import (
	"cmp"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// Resource is the row of a host's own record, whatever its types. Kind is its namespace.
type Resource struct {
	state.Ref
	Kind  string    `json:"kind"`
	Owner state.UID `json:"owner,omitzero"`
	// creationHoldsID is zero unless this process created the row with a hold. See [CreationHolds].
	creationHoldsID uint32
	// Required says that the owner's units start after it, and stop before it.
	Required       bool       `json:"required,omitempty"`
	Life           state.Life `json:"life"`
	Queued         bool       `json:"queued,omitempty"`
	RemovalPending bool       `json:"removalPending,omitempty"`
	RemovesOwned   bool       `json:"removesOwned,omitempty"`
	Paused         bool       `json:"paused,omitempty"`
	Retain         bool       `json:"retain,omitempty"`

	// Composed says that its owner's composition has put it, and IsRead that this reads its output.
	Composed bool `json:"composed,omitempty"`
	IsRead   bool `json:"isRead,omitempty"`
	// IsComposition says that a composition has run for it. ComposedAt is the generation of the
	// last run that gave every child its Retain.
	IsComposition bool             `json:"isComposition,omitempty"`
	ComposedAt    state.Generation `json:"composedAt,omitempty"`

	Needs []state.UID `json:"needs,omitempty"`
	// FormerNeeds are those that it has had since it was last active, and no longer has.
	FormerNeeds []state.UID       `json:"formerNeeds,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	TraceParent string            `json:"traceParent,omitempty"`

	Generation state.Generation `json:"generation"`
	Spec       valuecodec.Value `json:"spec"`
	Holds      []state.Hold     `json:"holds,omitempty"`
	// Report is nil until there is one. Copies of the row share it.
	Report *ResourceReport `json:"report,omitempty"`
}

// ResourceReport is a state.Report as it is stored.
type ResourceReport struct {
	Generation state.Generation  `json:"generation,omitempty"`
	Status     state.Status      `json:"status,omitzero"`
	Observed   valuecodec.Value  `json:"observed,omitzero"`
	SecretEnv  map[string]string `json:"secretEnv,omitempty"`
}

// Equal ignores the time of the status.
func (r *ResourceReport) Equal(other *ResourceReport) bool {
	return r.Generation == other.Generation && r.Status.Equal(other.Status) && r.Observed.Equal(other.Observed) && maps.Equal(r.SecretEnv, other.SecretEnv)
}

var emptyResourceReport ResourceReport

// LastReport never returns nil. The result must not be modified.
func (r *Resource) LastReport() *ResourceReport { return cmp.Or(r.Report, &emptyResourceReport) }

// IsRemoved reports whether a removal has started, or is pending.
func (r *Resource) IsRemoved() bool { return r.Life != state.Alive || r.RemovalPending }

// GetHostLife returns Dying also while the removal is pending.
func (r *Resource) GetHostLife() state.Life {
	if r.RemovalPending {
		return state.Dying
	}
	return r.Life
}

// Resources is the table of every kind of resource.
type Resources struct {
	*record.Kind[Resource]
	Role *record.Role[Resource]

	// required has the set of each application's Required resources.
	required  db.Groups[state.UID, state.UID, bool]
	byTerm    db.Groups[term, state.UID, bool]
	tracker   statusTracker
	variables variableIndex
	// traceParent is that of the present write.
	traceParent string
	// creationHolds maps a kind to its *CreationHolds.
	creationHolds       sync.Map
	lastCreationHoldsID atomic.Uint32

	model *Model
}

func (t *Resources) declare(m *Model) {
	t.model, t.tracker = m, newStatusTracker()
	t.required, t.byTerm = db.Groups[state.UID, state.UID, bool]{}, db.Groups[term, state.UID, bool]{}
	t.Role = &record.Role[Resource]{
		Provisioner: "resources",
		Holds:       func(r *Resource) *[]state.Hold { return &r.Holds },
		Generations: func(r *Resource) (_, _ state.Generation) { return r.Generation, r.LastReport().Generation },
		NeedsPass: func(previous, next *Resource) bool {
			// A new owner may end a pause.
			return previous.Owner != next.Owner || next.Life != state.Alive && previous.Retain != next.Retain ||
				previous.RemovalPending != next.RemovalPending && (next.IsComposition || previous.RemovesOwned)
		},
		AfterReport: t.propagateReport,
	}
	t.Kind = m.Engine.Declare(record.Schema[Resource]{
		Table: db.Schema[state.UID, Resource]{
			Codec: db.NewPackedCodec[state.UID, Resource]("resource"),
			Indexes: []db.Index[Resource]{
				{Update: t.indexTerms},
				{Update: func(previous, next *Resource) {
					t.tracker.addIfNew(previous, -1)
					t.tracker.addIfNew(next, 1)
				}},
				t.variables.newIndex(),
				t.required.NewIndex(func(r *Resource) (_, _ state.UID, _, _ bool) { return r.Owner, r.UID, true, r.Required }),
			},
			Purpose: func(previous, next *Resource) (adds, removes bool) {
				return previous == nil || next != nil && next.Generation != previous.Generation, next == nil || next.IsRemoved()
			},
			OnChange: func(changes []db.Change[state.UID, Resource]) {
				for _, c := range changes {
					t.notifyUnits(c.Previous, c.Next)
				}
			},
		},
		Header: func(r *Resource) record.Header {
			return record.Header{
				Ref: r.Ref, Namespace: r.Kind, Owner: r.Owner, Life: &r.Life, Queued: &r.Queued, Paused: r.Paused,
				RemovalPending: &r.RemovalPending, RemovesOwned: &r.RemovesOwned,
			}
		},
		Roles:          []*record.Role[Resource]{t.Role},
		BeforePut:      t.updateDerived,
		OnStatusChange: t.trackStatus,
		InheritsPause:  true,
		Graph:          t.newGraph(),
	})
}

// notifyUnits wakes a living owner whose units no longer require a resource. Either row may be nil.
func (t *Resources) notifyUnits(previous, next *Resource) {
	apps := &t.model.Applications
	if previous != nil && previous.Required && (next == nil || !next.Required || next.Owner != previous.Owner || next.Life != previous.Life) {
		if owner := apps.Get(previous.Owner); owner != nil && owner.Life == state.Alive {
			apps.NotifyProvisioner(apps.Units, owner)
		}
	}
}
