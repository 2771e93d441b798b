package store

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// NeedError is the NotValid error for a need that is unknown or makes a cycle.
type NeedError struct {
	Application, Need string
	// Cycle leads from Application back to it, and is empty for an unknown need.
	Cycle []string
}

func (e *NeedError) Error() string {
	if len(e.Cycle) == 0 {
		return fmt.Sprintf("application %q: needs %q, which is unknown; an application cannot be left out while another needs it", e.Application, e.Need)
	}
	return fmt.Sprintf("application %q: needs make a cycle: %s", e.Application, record.FormatCycle(e.Cycle))
}

// Is makes it NotValid.
func (*NeedError) Is(target error) bool { return target == errors.NotValid }

// specFinder returns the desired spec of the application of name.
type specFinder func(name string) (_ *state.Spec, found bool)

// findNeedError returns the [NeedError], if any, that the applications of names lead to.
func findNeedError(names []string, findSpec specFinder) (err error) {
	finder := record.CycleFinder[string]{Edges: func(name string) iter.Seq[string] {
		return func(yield func(string) bool) {
			spec, _ := findSpec(name)
			for _, need := range rules.ListNeeds(spec) {
				if _, found := findSpec(need); !found && err == nil {
					err = &NeedError{Application: name, Need: need}
				}
				if err != nil || !yield(need) {
					return
				}
			}
		}
	}}
	for _, name := range names {
		if spec, _ := findSpec(name); len(rules.ListNeeds(spec)) == 0 {
			continue
		}
		if cycle := finder.Find(name); cycle != nil {
			last := cycle[len(cycle)-2]
			return &NeedError{last, cycle[0], slices.Concat([]string{last}, cycle[:len(cycle)-1])}
		}
	}
	return err
}

// checkNeeds is for the new specs of inputs, among the other living applications.
func (s *Store) checkNeeds(inputs ...rules.Input) error {
	names, specs := make([]string, len(inputs)), make(map[string]*state.Spec, len(inputs))
	for i, input := range inputs {
		names[i], specs[input.Name] = input.Name, input.Spec
	}
	findSpec := func(name string) (*state.Spec, bool) {
		if spec, isListed := specs[name]; isListed {
			return spec, true
		}
		if app := getApps(s).FindAlive(name); app != nil {
			return app.Desired().Spec, true
		}
		return nil, false
	}
	// The stored needs have no cycle. To be part of one, they must lead to an input, and an input must add a need.
	followsStored := slices.ContainsFunc(inputs, func(input rules.Input) bool { return getApps(s).Dependants[input.Name] != nil }) &&
		slices.ContainsFunc(inputs, func(input rules.Input) bool { return !getApps(s).FindAlive(input.Name).DesiresAllNeedsOf(input.Spec) })
	err := findNeedError(names, func(name string) (*state.Spec, bool) {
		spec, found := findSpec(name)
		if _, isListed := specs[name]; !isListed && !followsStored {
			spec = nil
		}
		return spec, found
	})
	for _, input := range inputs {
		err = cmp.Or(err, getApps(s).CheckReferences(input, findSpec))
	}
	return err
}

// checkUnneeded refuses the removal of an application that a living one needs.
func (s *Store) checkUnneeded(app *rules.Application) error {
	for _, other := range getApps(s).ListDependants(app.Name) {
		if other.Life == state.Alive && !other.RemovalPending && other.DesiresNeed(app.Name) {
			return invalid.Errorf("application %q: cannot be removed while %q needs it", app.Name, other.Name)
		}
	}
	return nil
}
