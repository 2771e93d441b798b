package broker

import (
	"cmp"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// Validate returns a NotValid error that names the first bad field. A broker calls
// it before any of the value goes into a name, a path or a command.
func (w Workload) Validate() error {
	return cmp.Or(w.Application.ValidateApplication(), w.Spec.Validate(), state.ValidateScale(w.Scale), w.Spec.ValidateWith(w.Scale, false), w.validateNeeds())
}

func (w Workload) validateNeeds() error {
	if !slices.EqualFunc(w.Needs, w.Spec.Needs, func(need state.Need, name string) bool { return need.Name == name }) {
		return invalid.Errorf("needs: the State must resolve each of them, in Workload.Needs")
	}
	if w.Stable != nil {
		return errors.Annotate(Workload{Application: w.Application, Spec: w.Stable.Spec, Needs: w.Stable.Needs}.Validate(), "stable revision")
	}
	return nil
}

// Validate is as [Workload.Validate].
func (e Exposure) Validate() error {
	return cmp.Or(e.Application.ValidateApplication(), e.Exposure.Validate())
}
