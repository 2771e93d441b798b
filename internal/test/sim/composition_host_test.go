package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func (p *plane) runEdits() {
	for range 10 + p.IntN(25) {
		if p.IntN(8) == 0 {
			p.Logf("HOST restarts")
			p.Restart()
		} else {
			p.Step(pick(p, p.putTenant, p.putTenant, p.putTenant, p.removeTenant, p.putFreeObject, p.putFreeObject, p.removeFreeObject, p.togglePause, p.toggleFailure))
		}
		sleepRandomly(p.Rand)
	}
	p.Step(p.finishEdits)
}

func (p *plane) listRecords() []store.ResourceStatus {
	records, err := p.tables.ResourceRecords(context.Background())
	if err != nil {
		p.Errorf("listing the records: %v", err)
	}
	return records
}

func isChild(r store.ResourceStatus) bool { return strings.Contains(r.Ref.Name, "/") }

// pickRecord returns a living record that the host has put and that include accepts, if any.
func (p *plane) pickRecord(include func(store.ResourceStatus) bool) state.Ref {
	records := slices.DeleteFunc(p.listRecords(), func(r store.ResourceStatus) bool { return isChild(r) || r.Life != state.Alive || !include(r) })
	if len(records) == 0 {
		return state.Ref{}
	}
	return pick(p, records...).Ref
}

func (p *plane) pickAnyRecord() state.Ref {
	return p.pickRecord(func(store.ResourceStatus) bool { return true })
}

func (p *plane) putTenant() {
	name, spec := pick(p, "a", "b", "c"), tenantSpec{Version: p.IntN(3), Retain: p.IntN(2) == 0}
	spec.Options = slices.DeleteFunc([]string{"extra", "spare", "nested"}, func(string) bool { return p.IntN(3) == 0 })
	p.Logf("HOST puts %s as %+v", name, spec)
	_, err := p.tables.tenants.Put(p.t.Context(), store.Resource[tenantSpec]{Name: name, Spec: spec})
	require.NoError(p.t, err)
	p.specs[name] = spec
	for _, r := range p.listRecords() {
		if strings.HasPrefix(r.Ref.Name, name+"/") {
			delete(p.isRetained, r.Ref.UID)
		}
	}
}

// removeTenant often follows an edit at once, so that no pass has seen the last spec.
func (p *plane) removeTenant() {
	if p.IntN(2) == 0 {
		p.putTenant()
		_ = p.checkInvariants() // This marks the children that the edit has dropped.
	}
	ref := p.pickRecord(func(r store.ResourceStatus) bool { return r.Kind == "tenants" })
	if ref == (state.Ref{}) {
		return
	}
	for _, r := range p.listRecords() {
		if strings.HasPrefix(r.Ref.Name, ref.Name+"/") && strings.HasSuffix(r.Ref.Name, "/data") && !p.isRemovable[r.Ref.UID] {
			p.isRetained[r.Ref.UID] = p.specs[ref.Name].Retain
		}
	}
	p.Logf("HOST removes %s", ref.Name)
	require.NoError(p.t, p.tables.tenants.Remove(p.t.Context(), ref))
	delete(p.specs, ref.Name)
}

func (p *plane) putFreeObject() {
	object := store.Resource[string]{Name: pick(p, "v", "w", "x", "y", "z"), Spec: pick(p, "one", "two")}
	if p.IntN(2) == 0 {
		object.Owner = p.pickAnyRecord()
	}
	for range p.IntN(3) {
		if need := p.pickAnyRecord(); need != (state.Ref{}) {
			object.Needs = append(object.Needs, need)
		}
	}
	_, err := p.tables.objects.Put(p.t.Context(), object)
	p.Logf("HOST puts %+v: %v", object, err)
	if !errors.Is(err, errors.NotValid) { // A cycle, or a Put without the owner.
		require.NoError(p.t, err)
	}
}

func (p *plane) removeFreeObject() {
	if ref := p.pickRecord(func(r store.ResourceStatus) bool { return r.Kind == "objects" }); ref != (state.Ref{}) {
		p.Logf("HOST removes %s", ref.Name)
		require.NoError(p.t, p.tables.objects.Remove(p.t.Context(), ref))
	}
}

func (p *plane) togglePause() {
	if ref := p.pickRecord(func(r store.ResourceStatus) bool { return r.Paused }); ref != (state.Ref{}) {
		p.Logf("HOST resumes %s", ref.Name)
		require.NoError(p.t, p.tables.Resume(p.t.Context(), ref))
	} else if ref := p.pickAnyRecord(); ref != (state.Ref{}) {
		p.Logf("HOST pauses %s", ref.Name)
		require.NoError(p.t, p.tables.Pause(p.t.Context(), ref))
	}
}

func (p *plane) toggleFailure() {
	switch records := p.listRecords(); {
	case len(p.failing) > 0 || p.composeFails.Load():
		clear(p.failing)
		p.composeFails.Store(false)
	case len(records) == 0 || p.IntN(3) == 0:
		p.composeFails.Store(true)
	default:
		p.failing[pick(p, records...).Ref.Name] = true
	}
	p.Logf("FAILING %v, and the function: %t", p.failing, p.composeFails.Load())
}

// finishEdits ends the failures and the pauses, and removes each object that would keep a removal pending.
func (p *plane) finishEdits() {
	ctx := p.t.Context()
	clear(p.failing)
	p.composeFails.Store(false)
	for isChanged := true; isChanged; {
		isChanged = false
		records := indexRecords(p.listRecords())
		isRemoved := func(ref state.Ref) bool {
			for ; ref != (state.Ref{}); ref = records[ref].Owner {
				if records[ref].Life != state.Alive {
					return true
				}
			}
			return false
		}
		for _, r := range p.listRecords() {
			if !isChild(r) && !isRemoved(r.Ref) && slices.ContainsFunc(r.Needs, isRemoved) {
				p.Logf("HOST removes %s", r.Ref.Name)
				require.NoError(p.t, p.tables.objects.Remove(ctx, r.Ref))
				isChanged = true
			}
		}
	}
	for _, r := range p.listRecords() {
		if r.Paused && r.Life == state.Alive {
			require.NoError(p.t, p.tables.Resume(ctx, r.Ref))
		}
	}
}

func indexRecords(records []store.ResourceStatus) map[state.Ref]store.ResourceStatus {
	byRef := make(map[state.Ref]store.ResourceStatus, len(records))
	for _, r := range records {
		byRef[r.Ref] = r
	}
	return byRef
}

// isDropped reports whether what the host last wrote has no such child.
func (p *plane) isDropped(child store.ResourceStatus) bool {
	path := strings.Split(child.Ref.Name, "/")
	spec, isAlive := p.specs[path[0]]
	return !isAlive || !slices.Contains([]string{"role", "server", "data"}, path[1]) && !slices.Contains(spec.Options, path[1])
}

func (p *plane) checkInvariants() error {
	records := p.listRecords()
	byRef, counts := indexRecords(records), map[string]map[state.StatusValue]int{"tenants": {}, "objects": {}}
	// A nested tenant sorts after its children, so this takes two rounds.
	for _, r := range slices.Concat(records, records) {
		if isChild(r) && (p.isDropped(r) || p.isRemovable[r.Owner.UID]) {
			p.isRemovable[r.Ref.UID] = true
		}
	}
	for _, r := range records {
		counts[r.Kind][r.Status.Value]++
		p.hadRetain[r.Ref.UID] = p.hadRetain[r.Ref.UID] || r.Retain
		if isChild(r) && r.Life != state.Alive && !p.isRemovable[r.Ref.UID] {
			return fmt.Errorf("sibling: %s is being removed, and the host has never dropped it", r.Ref.Name)
		}
		if owner, hasOwner := byRef[r.Owner]; hasOwner && owner.Live() && !r.Live() {
			return fmt.Errorf("status: %s is active, and %s is %s", r.Owner.Name, r.Ref.Name, r.Status)
		}
		object, exists := p.objects[r.Ref.UID]
		for _, used := range append(slices.Clone(r.Needs), r.Owner) {
			_, isInCloud := p.objects[used.UID]
			if exists && p.wasCreated[used.UID] && !isInCloud && (used == r.Owner || slices.Contains(object.needs, used)) {
				return fmt.Errorf("order: %s is deleted before %s", used.Name, r.Ref.Name)
			}
		}
	}
	actual, err := p.tables.CountResources(context.Background())
	for kind, expected := range counts {
		if !maps.Equal(expected, actual[kind]) {
			return fmt.Errorf("status: the counts of %s are %v, and a scan finds %v", kind, actual[kind], expected)
		}
	}
	return err
}

func (p *plane) checkEnd() string {
	ctx := p.t.Context()
	p.isEnded = true
	expected, actual, unclaimed := map[string]string{}, map[string]string{}, maps.Clone(p.objects)
	for name, spec := range p.specs {
		listExpectedOutputs(name, spec, expected)
	}
	for _, r := range p.listRecords() {
		if !r.Live() {
			p.Errorf("convergence: %s is %s and %s", r.Ref.Name, r.Life, r.Status)
		}
		if r.Kind == "tenants" {
			tenant, _, err := p.tables.tenants.Get(ctx, r.Ref)
			require.NoError(p.t, err)
			actual[r.Ref.Name] = tenant.Report.Observed
			continue
		}
		actual[r.Ref.Name] = p.objects[r.Ref.UID].output
		delete(unclaimed, r.Ref.UID)
		if !isChild(r) {
			record, _, err := p.tables.objects.Get(ctx, r.Ref)
			require.NoError(p.t, err)
			object, err := computeObject(record)
			require.NoError(p.t, err)
			expected[r.Ref.Name] = object.output
		}
	}
	if !maps.Equal(expected, actual) {
		p.Errorf("convergence: the outputs are %v, and expected %v", actual, expected)
	}
	for uid, object := range unclaimed {
		if !p.hadRetain[uid] {
			p.Errorf("convergence: the object %+v has leaked", object)
		}
	}
	return fmt.Sprint(actual)
}
