// Package shape has graphs of needs that are hard on a supervisor, for its tests
// and benchmarks.
package shape

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/chandler-go/chandler/worker"
)

// Shape is a way to connect children, and an order to add them in.
type Shape struct {
	Name string
	// Children returns n children that run until they are killed.
	Children func(n int) []worker.Child
	// Deep says that each child has a large share of the others above it, so that
	// to restart each in turn is to ask for the square of their number.
	Deep bool
}

// All are the shapes. In each, the child named Base needs nothing.
var All = []Shape{
	{Name: "no-needs", Children: noNeeds},
	{Name: "one-needs-all", Children: func(n int) []worker.Child { return reversed(oneNeedsAll(n)) }},
	{Name: "one-needs-all-added-last", Children: oneNeedsAll},
	{Name: "all-need-one", Children: allNeedOne},
	{Name: "all-need-one-added-last", Children: func(n int) []worker.Child { return reversed(allNeedOne(n)) }},
	{Name: "chain", Children: chain, Deep: true},
	{Name: "chain-reversed", Children: func(n int) []worker.Child { return reversed(chain(n)) }, Deep: true},
	{Name: "chain-alternating", Children: alternating, Deep: true},
	{Name: "chain-swapped-pairs", Children: buildSwappedPairs, Deep: true},
	{Name: "chain-shuffled", Children: shuffled, Deep: true},
	{Name: "many-between-two-chains", Children: between, Deep: true},
}

// Base is the name of the first child of each shape.
const Base = "0"

func child(i int, needs ...int) worker.Child {
	c := worker.Child{Name: strconv.Itoa(i), Run: func(ctx context.Context) error { <-ctx.Done(); return nil }}
	for _, need := range needs {
		c.Needs = append(c.Needs, strconv.Itoa(need))
	}
	return c
}

func reversed(children []worker.Child) []worker.Child {
	slices.Reverse(children)
	return children
}

// noNeeds shows what the runtime and the caches alone make of a larger size.
func noNeeds(n int) (children []worker.Child) {
	for i := range n {
		children = append(children, child(i))
	}
	return children
}

func oneNeedsAll(n int) (children []worker.Child) {
	var others []int
	for i := range n - 1 {
		children, others = append(children, child(i)), append(others, i)
	}
	return append(children, child(n-1, others...))
}

func allNeedOne(n int) []worker.Child {
	children := []worker.Child{child(0)}
	for i := 1; i < n; i++ {
		children = append(children, child(i, 0))
	}
	return children
}

func chain(n int) []worker.Child {
	children := []worker.Child{child(0)}
	for i := 1; i < n; i++ {
		children = append(children, child(i, i-1))
	}
	return children
}

// alternating adds every other link of a chain, and then those between them.
func alternating(n int) (children []worker.Child) {
	links := chain(n)
	for _, first := range []int{1, 0} {
		for i := first; i < n; i += 2 {
			children = append(children, links[i])
		}
	}
	return children
}

// buildSwappedPairs adds a chain in the order 1, 0, 3, 2, and so on.
func buildSwappedPairs(n int) []worker.Child {
	children := chain(n)
	for pair := range slices.Chunk(children, 2) {
		slices.Reverse(pair)
	}
	return children
}

func shuffled(n int) []worker.Child {
	children := chain(n)
	rand.New(rand.NewPCG(1, 1)).Shuffle(n, func(i, j int) { children[i], children[j] = children[j], children[i] })
	return children
}

// between adds two chains, and then many children that each join one to the other.
func between(n int) []worker.Child {
	third := n / 3
	children := chain(2 * third)
	var joins []int
	for i := 2 * third; i < n; i++ {
		children, joins = append(children, child(i, third-1)), append(joins, i)
	}
	children[third] = child(third, joins...)
	return children
}
