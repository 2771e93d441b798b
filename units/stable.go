package units

import (
	"cmp"
	"context"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// restoreStable starts the stable revision when the broker refuses the current one and has lost
// the units, as after a reboot. It leaves a workload that the broker still has as it is.
func (d driver) restoreStable(ctx context.Context, p *pass) error {
	have, found, err := d.find(ctx, p)
	// The restored workload has the generation before the refused revision, so it is never applied.
	generation := p.Spec.Revision - 1
	awaitsMounts := have.Generation == generation && have.Problem.Value == "" && len(p.Spec.Stable.Spec.Storage) > 0 &&
		!slices.ContainsFunc(have.Units, func(unit state.Unit) bool { return !unit.Current }) && countRunning(have.Units) < p.Spec.Scale
	if err != nil || found && !awaitsMounts {
		return err
	}
	stable := p.Spec.Stable
	mounts := slices.DeleteFunc(slices.Concat(p.Spec.Mounts, stable.Mounts), func(mount state.Mount) bool {
		_, listed := stable.Spec.Storage[mount.Storage]
		return !listed
	})
	slices.SortFunc(mounts, func(a, b state.Mount) int {
		return cmp.Or(cmp.Compare(a.Ordinal, b.Ordinal), cmp.Compare(a.Storage, b.Storage))
	})
	return errors.Annotate(p.Write(func() error {
		return d.broker.EnsureWorkload(ctx, broker.Workload{
			Application: p.Ref, Generation: generation, Revision: generation, Spec: stable.Spec, Needs: stable.Needs,
			Scale: p.Spec.Scale, Mounts: mounts, Suspended: p.Spec.Suspended,
		})
	}), "restoring the stable revision")
}

func countRunning(units []state.Unit) (count int) {
	for _, unit := range units {
		if unit.Status.Value == state.StatusRunning {
			count++
		}
	}
	return count
}
