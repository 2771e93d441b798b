package worker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/juju/errors"
)

// refuseCycle fails if giving these needs to the named child would close a cycle.
// The children already there form none, so a new one would lead from one of the
// needs to one of the name's dependants.
//
// Searching all that a child needs would make a long chain cost the square of its
// length. Two things keep the search short. It is made from both ends, and stops
// when either runs out. And no child ranks below one that it needs, so there is
// nothing to search for if all the needs rank below all the dependants.
func (s *Supervisor) refuseCycle(name string, needs []string) error {
	if len(needs) == 0 || len(s.dependants[name]) == 0 {
		return nil
	}
	if old := s.children[name]; old != nil && !slices.ContainsFunc(needs, func(need string) bool { return !old.hasNeed(need) }) {
		return nil
	}
	if s.ranksBelowDependants(s.highestRank(needs), name) {
		return nil
	}

	needsOf := func(from string) []string {
		if from == name {
			return needs
		}
		if c := s.children[from]; c != nil {
			return c.needNames()
		}
		return nil
	}
	// The end that will have followed fewer links goes next.
	down, up := newSearch(name), newSearch(name)
	cyclic := false
	for len(down.stack) > 0 && (len(up.stack) > 0 || cyclic) {
		if links := needsOf(down.next()); cyclic || down.links+len(links) <= up.links+len(s.dependants[up.next()]) {
			from := down.pop()
			for need := range s.named(links) {
				down.follow(from, need)
			}
			continue
		}
		from := up.pop()
		for dependant := range s.dependantsOf(from) {
			up.follow(from, dependant.name)
		}
		if len(up.stack) == 0 {
			// The search down then goes on alone, to find the path.
			cyclic = slices.ContainsFunc(needs, up.reached)
		}
	}

	// What was found is moved to that end of the ranks, so the next child that
	// comes between the same two parts needs no search.
	switch {
	case down.reached(name):
		return cycleError(name, down.found)
	case len(down.stack) == 0:
		s.minRank--
		s.setRank(down.found, s.minRank)
	default:
		s.maxRank++
		s.setRank(up.found, s.maxRank)
	}
	return nil
}

// search is a walk over the links in one direction, in progress.
type search struct {
	stack []string          // names whose links have yet to be followed
	found map[string]string // each name reached, and the one that led to it
	links int               // how many have been followed
}

func newSearch(start string) search {
	return search{stack: []string{start}, found: make(map[string]string)}
}

func (s *search) reached(name string) bool { return s.found[name] != "" }

func (s *search) next() string { return s.stack[len(s.stack)-1] }

func (s *search) pop() string {
	next := s.next()
	s.stack = s.stack[:len(s.stack)-1]
	return next
}

func (s *search) follow(from, to string) {
	if s.links++; !s.reached(to) {
		s.found[to] = from
		s.stack = append(s.stack, to)
	}
}

func cycleError(name string, neededBy map[string]string) error {
	path := []string{name}
	for at := neededBy[name]; at != name; at = neededBy[at] {
		path = append(path, at)
	}
	path = append(path, name)
	slices.Reverse(path)
	return errors.NewNotValid(nil, fmt.Sprintf("child %q: Needs must not form a cycle: %s", name, strings.Join(path, " -> ")))
}

// highestRank counts a child that is absent, or has no needs, as the lowest.
func (s *Supervisor) highestRank(names []string) int {
	rank := s.minRank
	for _, c := range s.named(names) {
		if c != nil && c.needs != nil {
			rank = max(rank, c.needs.rank)
		}
	}
	return rank
}

func (s *Supervisor) ranksBelowDependants(rank int, name string) bool {
	for dependant := range s.dependantsOf(name) {
		if dependant.needs.rank <= rank {
			return false
		}
	}
	return true
}

func (s *Supervisor) setRank(found map[string]string, rank int) {
	for name := range found {
		if c := s.children[name]; c != nil && c.needs != nil {
			c.needs.rank = rank
		}
	}
}
