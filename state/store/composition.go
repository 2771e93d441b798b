package store

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/slot"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// ComposeFunc puts the children that parent should have, and returns what is observed of parent.
// It must depend only on its arguments and have no other effect, because it runs on every pass,
// once more before the children are removed with their parent, and in a plan.
type ComposeFunc[S, O any] func(c *Composition, parent state.Record[S, O]) (O, error)

// Composition collects the children of one run of a [ComposeFunc], which are then put in one write.
// It is not safe for concurrent use.
type Composition struct {
	// SecretEnv has variables for the units of the parent's owner, as in provision.Pass. It starts
	// empty, and counts only if the run returns nil.
	SecretEnv map[string]state.Secret

	batch  *Batch
	parent *rules.Resource
	needs  []state.NeedOutput
	reads  []childRead
	// isFinal says that the parent is being removed, so that only the children's Retain counts.
	isFinal bool
	// err is the function's result.
	err error
}

// childRead is what one call of GetObserved saw. row is nil if the child was not ready.
type childRead struct {
	put *resourcePut
	row *rules.Resource
}

// Child is a resource that a [Composition] has put.
type Child[O any] struct {
	// Ref can be among the Needs of a child that is put later.
	Ref state.Ref

	composition *Composition
	// put is nil if the resource is not valid.
	put    *resourcePut
	schema valuecodec.Schema[O]
}

// Put makes resource a child of the parent, which becomes its Owner. If the resource is refused,
// no child of this run is written, and the parent shows the error. A resource of that name that
// exists already must have the parent as its Owner.
func (c *Composition) Put[S, O any](table *Table[S, O], resource Resource[S]) Child[O] {
	if resource.Owner != (state.Ref{}) && resource.Owner != c.parent.Ref {
		c.batch.fail(invalid.Errorf("%s %q: Owner must be empty or the parent, not %q", table.kind, resource.Name, resource.Owner.Name))
	}
	resource.Owner = c.parent.Ref
	put, ref := c.batch.addPut(table, resource)
	if put != nil {
		put.Row.Composed = true
	}
	return Child[O]{ref, c, put, table.codec.observed}
}

// GetNeed is the method of that name of provision.Pass, for the parent's own needs.
func (c *Composition) GetNeed[T any](kind string) (T, error) {
	return provision.DecodeNeed[T](c.needs, kind)
}

// childWaitError is the NotYetAvailable error of a child that is not ready.
type childWaitError struct{ child string }

func (e *childWaitError) Error() string      { return "waiting for " + e.child }
func (*childWaitError) Is(target error) bool { return target == errors.NotYetAvailable }

// GetObserved returns the child's output. It fails with NotYetAvailable until the child is active
// with the spec that was just put. The function should return that error: it runs again when the
// child is active, and whenever the output changes.
//
// In the run before a removal it does not wait, but returns the last output or the zero value.
func (c Child[O]) GetObserved() (observed O, _ error) {
	composition := c.composition
	if c.put == nil {
		return observed, composition.batch.err
	}
	var row *rules.Resource
	composition.batch.store.session.Peek(func() { row = composition.findReadable(c.put) })
	c.put.Row.IsRead, composition.reads = true, append(composition.reads, childRead{c.put, row})
	name := c.put.Row.Kind + " " + c.Ref.Name
	switch {
	case row == nil && composition.isFinal:
		return observed, nil
	case row == nil:
		return observed, &childWaitError{name}
	}
	observed, err := c.schema.Decode(row.LastReport().Observed)
	if err != nil && !composition.isFinal {
		return observed, fmt.Errorf("%s: %w", name, &state.DecodeError{Observed: err})
	}
	return observed, nil
}

// findReadable returns the row of a child whose output the run may use, or nil.
func (c *Composition) findReadable(put *resourcePut) *rules.Resource {
	resources := getResources(c.batch.store)
	row := resources.Get(put.Row.UID)
	if row == nil || row.Owner != c.parent.UID {
		return nil
	}
	if !c.isFinal {
		if changesSpec, _ := put.changesSpec(row); changesSpec || !put.HasNeedsOf(row) || !resources.IsReady(row) {
			return nil
		}
	}
	return row
}

// isOutdated reports whether the parent, or a child whose output was read, has changed since.
func (c *Composition) isOutdated(parent *rules.Resource) bool {
	if parent == nil || parent.Life != state.Alive || parent.Generation != c.parent.Generation || parent.IsRemoved() != c.parent.IsRemoved() || parent.RemovesOwned {
		return true
	}
	return !c.isFinal && slices.ContainsFunc(c.reads, func(read childRead) bool {
		row := c.findReadable(read.put)
		return (row == nil) != (read.row == nil) || row != nil && !row.LastReport().Observed.Equal(read.row.LastReport().Observed)
	})
}

// apply runs inside a write, and fails with errConflict if the function must run again.
func (c *Composition) apply() error {
	resources := getResources(c.batch.store)
	parent := resources.Get(c.parent.UID)
	if c.isOutdated(parent) || !c.isFinal && resources.IsPaused(parent) && parent.LastReport().Generation != parent.Generation {
		return errConflict
	}
	return c.applyChildren(parent)
}

func (c *Composition) applyChildren(parent *rules.Resource) error {
	resources := getResources(c.batch.store)
	switch {
	case c.isFinal:
		return c.applyFinal(parent)
	case c.batch.err != nil:
		return c.batch.err
	}
	resources.StartRun(parent, c.err == nil)
	if c.err != nil { // The run may have ended before a read that the last complete one made.
		for _, put := range c.batch.puts {
			child := resources.Get(put.Row.UID)
			put.Row.IsRead = put.Row.IsRead || child != nil && child.IsRead
		}
	}
	if err := c.batch.applyResources(); err != nil || c.err != nil {
		return err
	}
	for _, child := range c.listDropped() {
		resources.Remove(child)
	}
	return nil
}

func (c *Composition) listDropped() []*rules.Resource {
	return getResources(c.batch.store).ListComponents(c.parent.UID, func(child *rules.Resource) bool {
		return c.batch.targets[recordName{child.Kind, child.Name}].uid != child.UID
	})
}

// applyFinal lets the removal of the children start. After a failure that may pass, it waits if
// the run has not reached a child that would be deleted.
func (c *Composition) applyFinal(parent *rules.Resource) error {
	resources := getResources(c.batch.store)
	isDeleted := func(child *rules.Resource) bool { return !child.Retain && len(child.Holds) > 0 }
	if c.err != nil && !provision.Refused(c.err) && slices.ContainsFunc(c.listDropped(), isDeleted) {
		return c.err
	}
	for _, put := range c.batch.puts {
		if child := getRows(put.table).FindProvisioned(put.Row.Name); child != nil && child.Owner == parent.UID {
			resources.ApplyFinalInput(child, &put.ResourceInput)
		}
	}
	resources.StartRun(parent, true)
	return nil
}

// computeCooldown returns the delay after a run that must be repeated. Each child whose output is
// read may cause a run, so without a delay the cost would be the square of the child count.
func (c *Composition) computeCooldown() time.Duration {
	const delayPerChild, minChildCount = 50 * time.Microsecond, 50
	if len(c.batch.puts) < minChildCount {
		return 0
	}
	return min(time.Duration(len(c.batch.puts))*delayPerChild, time.Second)
}

// composer is the driver of a composition.
type composer[S, O any] struct {
	parents *Table[S, O]
	compose ComposeFunc[S, O]
}

// Compose returns the driver of a composition, whose cloud is other tables of the store. Run it
// in a provisioner that has parents as its State. From then on, a plan also shows the children.
//
// The parent owns its children. Its status is the worst of theirs, and a record that needs it
// waits for all of them. What a run has put is written even if the function then fails, but a
// child that is no longer put is removed only after a run that returned nil. An edit or a removal
// of a child by anyone else is undone. A resource that a host gave the parent as its Owner is
// left alone, unless the function puts it.
//
// A child's Retain follows the parent's last spec, even if the parent is removed before a pass
// has seen that spec. If the parent itself has Retain, all its children are retained.
func Compose[S, O any](parents *Table[S, O], compose ComposeFunc[S, O]) provision.Driver[S, O] {
	driver := composer[S, O]{parents, compose}
	parents.store.composers.Store(parents.kind, driver)
	return driver
}

// run calls the function for the row parent, of which record is the decoded form.
func (d composer[S, O]) run(parent *rules.Resource, record state.Record[S, O]) (c *Composition, observed O) {
	c = &Composition{batch: d.parents.store.newBatch(), parent: parent, needs: record.Needs, isFinal: parent.RemovalPending && parent.NeedsFinalRun()}
	observed, c.err = d.compose(c, record)
	return c, observed
}

// Ensure implements provision.Driver.
func (d composer[S, O]) Ensure(ctx context.Context, p *provision.Pass[S, O]) error {
	s := d.parents.store
	parent := d.parents.peekRow(p.Ref)
	if parent == nil || parent.Generation != p.Generation {
		p.Again()
		return nil
	}
	c, observed := d.run(parent, p.Record)
	if d.parents.BatchesWrites() {
		slot.FromContext(ctx).Release() // The runs of many parents then share a commit.
	}
	err := s.writeTraced(ctx, s.session.ForProvisioner(), c.apply)
	if errors.Is(err, errConflict) || c.err != nil {
		p.Cooldown(c.computeCooldown())
	}
	if errors.Is(err, errConflict) || err == nil && c.isFinal {
		p.Again()
		return nil
	}
	err = cmp.Or(err, c.err)
	if _, isWait := stderrors.AsType[*childWaitError](err); isWait {
		p.Status = state.Waiting(err.Error()) // The store names the parent when the child is ready.
		return nil
	}
	if err == nil {
		p.Observed, p.SecretEnv = observed, c.SecretEnv
	}
	return err
}

// Delete has nothing to do, because the store has removed the children first.
func (composer[S, O]) Delete(context.Context, *provision.Pass[S, O]) (gone bool, _ error) {
	return true, nil
}

// SettleTime is zero, because the store refuses the write of an outdated run.
func (composer[S, O]) SettleTime() time.Duration { return 0 }
