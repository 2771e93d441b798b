package record

import (
	"iter"
	"slices"
	"strings"
)

// Reaches reports whether a path of edges leads from start to a node that isTarget accepts.
// It adds the nodes that it passes to visited, and skips those that are there.
func Reaches[N comparable](start N, edges func(N) iter.Seq[N], isTarget func(N) bool, visited map[N]bool) bool {
	if visited[start] {
		return false
	}
	visited[start] = true
	if isTarget(start) {
		return true
	}
	for next := range edges(start) {
		if Reaches(next, edges, isTarget, visited) {
			return true
		}
	}
	return false
}

// CycleFinder searches a graph depth first. It visits each node once, over all its searches.
type CycleFinder[N comparable] struct {
	Edges func(N) iter.Seq[N]
	// isOnPath is false for a node that leads to no cycle.
	isOnPath map[N]bool
	path     []N
}

// Find returns a cycle that start leads to, with its first node repeated at the end, or nil.
// The finder must not be used again once it has found one.
func (f *CycleFinder[N]) Find(start N) []N {
	switch isOnPath, isVisited := f.isOnPath[start]; {
	case isOnPath:
		return append(f.path[slices.Index(f.path, start):], start)
	case isVisited:
		return nil
	case f.isOnPath == nil:
		f.isOnPath = map[N]bool{}
	}
	f.isOnPath[start], f.path = true, append(f.path, start)
	for next := range f.Edges(start) {
		if cycle := f.Find(next); cycle != nil {
			return cycle
		}
	}
	f.isOnPath[start], f.path = false, f.path[:len(f.path)-1]
	return nil
}

// FormatCycle joins the names on a cycle, and omits the middle of a long one.
func FormatCycle(names []string) string {
	const maxShown = 10
	if len(names) > maxShown {
		names = slices.Concat(names[:maxShown-2], []string{"...", names[0]})
	}
	return strings.Join(names, " -> ")
}
