package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/internal/test/shape"
	"github.com/chandler-go/chandler/worker"
)

// shapeWork compares each shape of needs with itself at ten times the size.
func shapeWork() (all []work) {
	for _, of := range shape.All {
		w := work{name: "shape-" + of.Name}
		for _, count := range []int{2_000, 20_000} {
			w.sides = append(w.sides, side{strconv.Itoa(count), func() []figure { return lifeOf(of, count) }})
		}
		all = append(all, w)
	}
	return all
}

func lifeOf(of shape.Shape, count int) (figures []figure) {
	// The smaller size would stay near the collector's least heap, and so look
	// cheaper than its share.
	debug.SetGCPercent(-1)
	var running atomic.Int64
	children := of.Children(count)
	for i := range children {
		children[i].Run = func(ctx context.Context) error {
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
			return nil
		}
	}
	s, ctx := must(worker.NewSupervisor(worker.SupervisorConfig{Logger: quiet})), context.Background()
	each := func(call func(worker.Child) error) {
		for _, c := range children {
			check(call(c))
		}
	}
	allRunning := func() { until(func() bool { return running.Load() == int64(count) }) }
	measure := func(what string, run func()) {
		runtime.GC()
		before := cpuTime()
		run()
		figures = append(figures, figure{"CPU ms to " + what, milliseconds(cpuTime() - before)})
	}

	measure("add", func() { each(s.Add); allRunning() })
	measure("restart the base", func() { check(s.Restart(ctx, shape.Base)); allRunning() })
	if !of.Deep {
		measure("restart each", func() { each(func(c worker.Child) error { return s.Restart(ctx, c.Name) }); allRunning() })
	}
	measure("remove each", func() { each(func(c worker.Child) error { return s.Remove(ctx, c.Name) }) })
	each(s.Add)
	allRunning()
	measure("stop", func() { check(worker.Stop(s)) })
	return figures
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
