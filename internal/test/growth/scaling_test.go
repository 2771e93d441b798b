package growth_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/internal/test/scaling"
)

// listExcessiveSteps returns the names of the steps that allocate too much at ten times the size.
func listExcessiveSteps(t *testing.T, scenario scaling.Scenario) (names []string) {
	const smallSize = 100
	// The runtime's own allocations would otherwise decide a step that makes almost none.
	noise := cost{bytes: 100_000, objects: 500}
	synctest.Test(t, func(t *testing.T) {
		smallCosts := map[string]cost{}
		scenario.Run(t.Context(), smallSize, func(step scaling.Step) { smallCosts[step.Name] = measure(step.Run) })
		scenario.Run(t.Context(), 10*smallSize, func(step scaling.Step) {
			small, large, maxRatio := smallCosts[step.Name], measure(step.Run), 13.0
			if step.IsConstant {
				maxRatio = 1.5
			}
			t.Logf("%s: %.1f times the bytes, %.1f times the objects", step.Name, large.bytes/small.bytes, large.objects/small.objects)
			if large.bytes > maxRatio*small.bytes+noise.bytes || large.objects > maxRatio*small.objects+noise.objects {
				names = append(names, step.Name)
			}
		})
	})
	return names
}

func TestScenariosAllocateInProportionToWhatChanges(t *testing.T) {
	// The scheduler decides how many changes share a pass, so one run may exceed the limit. A
	// superlinear step exceeds it in every run.
	const maxRunCount = 5
	for _, scenario := range scaling.All {
		t.Run(scenario.Name, func(t *testing.T) {
			names := listExcessiveSteps(t, scenario)
			for runCount := 1; runCount < maxRunCount && len(names) > 0; runCount++ {
				names = listExcessiveSteps(t, scenario)
			}
			assert.Empty(t, names)
		})
	}
}
