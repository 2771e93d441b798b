// Package heaptest helps tests and benchmarks measure the memory kept for keys.
package heaptest

import (
	"runtime"
	"strconv"
)

// Live returns the bytes of heap that survive a collection.
func Live() float64 {
	// The second collection empties pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// Keys returns n distinct keys.
func Keys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "application-" + strconv.Itoa(i)
	}
	return keys
}
