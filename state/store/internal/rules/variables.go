package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/execlimit"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// This file passes the secret variables of resources to their owners' units.

// variables returns those that r, which may be nil, gives to its owner.
func (r *Resource) variables() map[string]string {
	if r == nil || r.Life != state.Alive {
		return nil
	}
	return r.LastReport().SecretEnv
}

// variableIndex sums up the variables of each owner's resources, so that a change to one
// resource is checked without a visit to its siblings.
type variableIndex struct {
	// sourceCounts has the number of resources that set each name.
	sourceCounts db.Groups[state.UID, string, int]
	// sizes has the bytes of all names and values.
	sizes map[state.UID]int
}

func (x *variableIndex) newIndex() db.Index[Resource] {
	x.sourceCounts, x.sizes = db.Groups[state.UID, string, int]{}, map[state.UID]int{}
	return db.Index[Resource]{Update: func(previous, next *Resource) {
		x.addResource(previous, -1)
		x.addResource(next, 1)
	}}
}

// addResource adds the variables of r, which may be nil, if delta is 1, and removes them if delta is -1.
func (x *variableIndex) addResource(r *Resource, delta int) {
	if r == nil || r.Owner == "" {
		return
	}
	for name, value := range r.variables() {
		x.sourceCounts.Set(r.Owner, name, x.sourceCounts[r.Owner][name]+delta)
		x.sourceCounts.Remove(r.Owner, name, 0)
		if x.sizes[r.Owner] += delta * (len(name) + len(value)); x.sourceCounts[r.Owner] == nil {
			delete(x.sizes, r.Owner)
		}
	}
}

// addVariables adds the variables of an application's resources to spec, which is a copy.
// The error is NotValid if two sources set one name.
func (t *Resources) addVariables(app state.UID, spec *state.Spec) error {
	if t.variables.sourceCounts[app] == nil {
		return nil
	}
	var sources []*Resource
	for r := range t.OwnedBy(app) {
		if len(r.variables()) > 0 {
			sources = append(sources, r)
		}
	}
	slices.SortFunc(sources, func(a, b *Resource) int { return cmp.Compare(a.UID, b.UID) })
	for _, r := range sources {
		if err := r.addVariablesTo(spec); err != nil {
			return err
		}
	}
	return nil
}

// addVariablesTo modifies spec. The error is NotValid if spec already has one of the names.
func (r *Resource) addVariablesTo(spec *state.Spec) error {
	if spec.SecretEnv == nil {
		spec.SecretEnv = map[string]state.Secret{}
	}
	for _, name := range slices.Sorted(maps.Keys(r.variables())) {
		_, plain := spec.Env[name]
		if _, secret := spec.SecretEnv[name]; plain || secret {
			return r.newCollisionError(name)
		}
		spec.SecretEnv[name] = state.NewSecret(r.variables()[name])
	}
	return nil
}

func (r *Resource) newCollisionError(name string) error {
	return invalid.Errorf("env %.80q: is set by %s %q, and also by the spec or another resource", name, r.Kind, r.Name)
}

// checkVariables rejects a spec, which may be nil, that is invalid with the variables added.
func (t *Resources) checkVariables(app state.UID, spec *state.Spec) error {
	if spec == nil || t.variables.sourceCounts[app] == nil {
		return nil
	}
	complete := spec.Clone()
	if err := t.addVariables(app, complete); err != nil || len(complete.SecretEnv) == len(spec.SecretEnv) {
		return err
	}
	return complete.Validate()
}

// checkVariablesOf is checkVariables for a spec that was valid with the variables of all the
// owner's resources but r.
func (t *Resources) checkVariablesOf(r *Resource, spec *state.Spec) error {
	if spec == nil || len(r.variables()) == 0 {
		return nil
	}
	sourceCounts := t.variables.sourceCounts[r.Owner]
	for _, name := range slices.Sorted(maps.Keys(r.variables())) {
		if sourceCounts[name] > 1 {
			return r.newCollisionError(name)
		}
	}
	partial := spec.Clone()
	if err := r.addVariablesTo(partial); err != nil {
		return err
	}
	return cmp.Or(partial.Validate(), validateAddedEnv(spec, len(sourceCounts), t.variables.sizes[r.Owner]))
}

// validateAddedEnv returns a NotValid error if the programs of spec could not start with count
// more variables, whose names and values have size bytes in all.
func validateAddedEnv(spec *state.Spec, count, size int) error {
	envSize := execlimit.MeasureEnv(spec.Env, spec.SecretEnv) + execlimit.WordOverhead*count + size
	if err := execlimit.ValidateTotal(slices.Concat(spec.Command, spec.Args), envSize); err != nil {
		return err
	}
	for i, command := range spec.Init {
		if err := execlimit.ValidateTotal(command, envSize); err != nil {
			return fmt.Errorf("init %d: %w", i+1, err)
		}
	}
	return nil
}

func changesVariables(previous, next *Resource) bool {
	return !maps.Equal(previous.variables(), next.variables()) || len(next.variables()) > 0 && previous.Owner != next.Owner
}

// checkOwnerVariables rejects a change that the table already has.
func (t *Resources) checkOwnerVariables(previous, next *Resource) error {
	if app := t.model.Applications.Get(next.Owner); app != nil && changesVariables(previous, next) {
		if err := cmp.Or(t.checkVariablesOf(next, app.Spec), t.checkVariablesOf(next, app.PendingSpec())); err != nil {
			return fmt.Errorf("the variables for %q: %w", app.Name, err)
		}
	}
	return nil
}

// renewOwnerVariables runs before next is put, so that a stable revision gets the old values.
func (t *Resources) renewOwnerVariables(previous, next *Resource) {
	if changesVariables(previous, next) {
		t.model.Applications.renewVariables(next.Owner)
		if previous.Owner != next.Owner {
			t.model.Applications.renewVariables(previous.Owner)
		}
	}
}
