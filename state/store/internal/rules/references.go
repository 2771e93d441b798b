package rules

import (
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// CheckReferences rejects a new or changed spec that refers to another application's address
// and would get the literal text instead. findSpec returns the desired spec of a name.
func (a *Applications) CheckReferences(input Input, findSpec func(name string) (_ *state.Spec, found bool)) error {
	if input.Spec == nil {
		return nil
	}
	for _, reference := range input.Spec.FindNeedReferences() {
		var err error
		switch need, found := findSpec(reference.Application); {
		case reference.Application == input.Name:
		case !found && a.FindProvisioned(reference.Application) != nil:
			err = invalid.Errorf("uses $(%s), but %q is being removed; use the variable of one of its needs", reference.Variable, reference.Application)
		case !found:
		case !slices.Contains(input.Spec.Needs, reference.Application):
			err = invalid.Errorf("uses $(%s), which is set only for a need; add %q to its needs", reference.Variable, reference.Application)
		case need != nil && reference.Port > 0 && !slices.ContainsFunc(need.Ports, func(p state.Port) bool { return p.Number == reference.Port }):
			err = invalid.Errorf("uses $(%s), but %q has no port %d", reference.Variable, reference.Application, reference.Port)
		}
		if err != nil {
			// A spec that is already recorded stays, so that an upgrade refuses no model.
			if app := a.FindProvisioned(input.Name); app != nil && app.Desired().Spec.Equal(input.Spec) {
				return nil
			}
			return AnnotateError("application", input.Name, err)
		}
	}
	return nil
}
