package main

import (
	"context"
	"runtime/debug"
	"strconv"

	"github.com/chandler-go/chandler/internal/test/scaling"
)

// listScalingWork compares each scenario of package scaling with itself at ten times the size.
func listScalingWork() (all []work) {
	for _, scenario := range scaling.All {
		w := work{name: "scaling-" + scenario.Name}
		for _, size := range []int{scenario.Size / 10, scenario.Size} {
			w.sides = append(w.sides, side{strconv.Itoa(size), func() []figure { return measureScenario(scenario, size) }})
		}
		all = append(all, w)
	}
	return append(all, listHugeModelWork()...)
}

func measureScenario(scenario scaling.Scenario, size int) (figures []figure) {
	// As in lifeOf, the collector's minimum heap would favour the smaller size.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(1 << 30)
	scenario.Run(context.Background(), size, func(step scaling.Step) {
		duration := milliseconds(cpu(step.Run))
		if step.IsConstant {
			figures = append(figures, figure{"CPU µs to " + step.Name, duration * 1000 / scaling.RepeatCount})
		} else {
			figures = append(figures, figure{"CPU ms to " + step.Name, duration})
		}
	})
	return figures
}
