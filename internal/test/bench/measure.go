package main

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var quiet = slog.New(slog.DiscardHandler)

// perOperation times count operations.
func perOperation(count int, run func()) []figure {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	took := timed(run)
	runtime.ReadMemStats(&after)
	return []figure{{"ns", float64(took) / float64(count)}, {"allocations", float64(after.Mallocs-before.Mallocs) / float64(count)}}
}

func timed(run func()) time.Duration {
	start := time.Now()
	run()
	return time.Since(start)
}

// cpu returns the processor time that this process takes during run, collector included.
func cpu(run func()) time.Duration {
	used := func() time.Duration {
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	runtime.GC()
	before := used()
	run()
	return used() - before
}

// written returns the bytes that this process writes during run, to anything.
func written(run func()) float64 {
	count := func() (bytes float64) {
		_, after, _ := strings.Cut(string(must(os.ReadFile("/proc/self/io"))), "wchar:")
		must(fmt.Sscan(after, &bytes))
		return bytes
	}
	before := count()
	run()
	return count() - before
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

var heapProfile = flag.String("heapprofile", "", "with -side, write a profile of the last memory measured to this `file`")

// memory returns the live heap and the stacks, in bytes.
func memory() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools last through one.
	runtime.ReadMemStats(&stats)
	if *heapProfile != "" {
		file := must(os.Create(*heapProfile))
		check(errors.Join(pprof.WriteHeapProfile(file), file.Close()))
	}
	return float64(stats.HeapAlloc + stats.StackInuse)
}

func namesOf(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = "app" + strconv.Itoa(i)
	}
	return names
}

func until(done func() bool) {
	for !done() {
		time.Sleep(time.Millisecond)
	}
}
