package rules

import (
	"iter"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// term is one condition of a query in one kind: a label, or the owner's UID if key is empty.
type term struct{ kind, key, value string }

func (r *Resource) iterateTerms() iter.Seq[term] {
	return func(yield func(term) bool) {
		if r == nil || r.Owner != "" && !yield(term{r.Kind, "", string(r.Owner)}) {
			return
		}
		for key, value := range r.Labels {
			if !yield(term{r.Kind, key, value}) {
				return
			}
		}
	}
}

func (t *Resources) indexTerms(previous, next *Resource) {
	if previous != nil && next != nil && previous.Owner == next.Owner && maps.Equal(previous.Labels, next.Labels) {
		return
	}
	for term := range previous.iterateTerms() {
		t.byTerm.Remove(term, previous.UID, true)
	}
	for term := range next.iterateTerms() {
		t.byTerm.Set(term, next.UID, true)
	}
}

// Select returns the resources of kind that match the fields of query that are set, of Name,
// Owner and Labels. It visits only the resources that match the most selective of those.
func (t *Resources) Select(kind *record.Kind[Resource], query *Resource) (matches []*Resource) {
	var sets []map[state.UID]bool
	for term := range query.iterateTerms() {
		sets = append(sets, t.byTerm[term])
	}
	if query.Name != "" {
		named := map[state.UID]bool{}
		for _, r := range []*Resource{kind.FindFirst(query.Name), kind.FindLatest(query.Name)} {
			if r != nil {
				named[r.UID] = true
			}
		}
		sets = append(sets, named)
	}
	if len(sets) == 0 {
		return slices.Collect(kind.IterateNamespace())
	}
	for uid := range slices.MinFunc(sets, func(a, b map[state.UID]bool) int { return len(a) - len(b) }) {
		if !slices.ContainsFunc(sets, func(set map[state.UID]bool) bool { return !set[uid] }) {
			matches = append(matches, t.Get(uid))
		}
	}
	return matches
}
