package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// MaxValue is the most bytes of JSON that a resource's spec, or what is observed of
// it, may take.
const MaxValue = valuecodec.MaxSize

// Resource is something of a host's own kind that it wants to exist.
type Resource[S any] struct {
	// Name is 1 to 253 bytes of text, with no control character. It is unique within
	// the kind, whatever the owner.
	Name string
	// Owner is optional. It is an application or a resource. The resource then counts in that
	// one's status and WaitLive, is paused with it, and is removed with it and before it.
	// [Store.SetApplications] otherwise leaves it alone. Ownership orders no start.
	Owner state.Ref
	// Required makes the owner's first unit wait until the resource is active, and
	// keeps the resource until the owner's last unit has gone. The owner must be an
	// application. Put both in one [Store.Write], or a unit may start first.
	Required bool
	// Needs are up to [MaxNeeds] applications and resources. The resource is first ensured once they
	// are active, and again whenever the output of one changes. It is deleted before them. A
	// need that an edit drops is kept until the resource is active without it.
	Needs []state.Ref
	// Labels are for [Table.Select]. There may be [MaxLabels], each with a key of 1 to 253 bytes
	// of text and a value of at most 253.
	Labels map[string]string
	// Retain makes removal leave the cloud's object: the driver's Delete is not called. It takes
	// effect at once, also in a pause.
	Retain bool
	Spec   S
}

// Table holds a store's resources of one kind. It is a provision.State and a
// provision.Holder. S and O are stored as JSON, with every state.Secret in them kept.
// A value that would not read back equal is NotValid, as is one over [MaxValue] or nested
// deeper than [valuecodec.MaxDepth]. A host that never opens a kind keeps its records
// as they are, and their owners then wait for the missing provisioner.
type Table[S, O any] struct {
	resourceTable
	codec *resourceCodec[S, O]
}

// Resources returns the table of a kind, whose name follows the rules for a hold's.
// It fails with NotValid for one of Chandler's own kinds, and for one that is already
// open with other types or another version. It takes at most one options value. Without
// one, the table has the options with which the kind was first opened.
func Resources[S, O any](s *Store, kind string, options ...ResourceOptions[S, O]) (*Table[S, O], error) {
	table, err := openResourceTable(s, kind)
	if err != nil {
		return nil, err
	}
	codec, err := registerKind(s, kind, options)
	if err != nil {
		return nil, err
	}
	return &Table[S, O]{table, codec}, nil
}

// Get implements provision.State. If a stored value does not fit S or O, it returns the
// record together with a [state.DecodeError].
func (t *Table[S, O]) Get(ctx context.Context, ref state.Ref) (result state.Record[S, O], found bool, _ error) {
	read, err := t.readRow(ctx, ref)
	if read.row == nil {
		return result, false, err
	}
	// Rows are immutable, so the values are decoded outside the lock.
	result, err = t.decodeRecord(read.row, read.needs)
	result.Report.Stale, result.Paused = read.isStale, read.isSuspended
	return result, true, err
}

func (t *Table[S, O]) decodeRecord(r *rules.Resource, needs []state.NeedOutput) (state.Record[S, O], error) {
	report := r.LastReport()
	spec, observed, err := t.codec.decodeValues(r)
	return state.Record[S, O]{
		Ref: r.Ref, Life: r.Life, Generation: r.Generation, Holds: slices.Clone(r.Holds), Spec: spec, Retain: r.Retain, TraceParent: r.TraceParent, Needs: needs,
		Report: state.Report[O]{Generation: report.Generation, Status: report.Status.Clone(), Observed: observed, SecretEnv: rules.ConvertValues(report.SecretEnv, state.NewSecret)},
	}, rules.AnnotateError(t.kind, r.Name, err)
}

// Report implements provision.State. A report that arrives after one on a later
// generation is dropped. One whose variables collide with the owner's others is NotValid.
// A Required resource loses its variables only through a report that is active.
func (t *Table[S, O]) Report(ctx context.Context, ref state.Ref, report state.Report[O]) error {
	var observed valuecodec.Value
	var err error
	if !report.KeepObserved {
		observed, err = t.codec.observed.Encode(report.Observed)
	}
	if err != nil {
		err = fmt.Errorf("what was observed %w", err)
	} else if len(report.SecretEnv) > 0 {
		err = state.Spec{Image: "any", SecretEnv: report.SecretEnv}.Validate()
	}
	if err != nil {
		return rules.AnnotateError(t.kind, ref.Name, err)
	}
	next := &rules.ResourceReport{
		Generation: report.Generation, Status: report.Status.Clone(), Observed: observed,
		SecretEnv: rules.ConvertValues(report.SecretEnv, state.Secret.Reveal),
	}
	return t.writeReport(ctx, ref, next, report.Stale, report.KeepObserved)
}
