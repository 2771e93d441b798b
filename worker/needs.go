package worker

import (
	"iter"
	"slices"
)

// needs is what one child needs. It is kept so that starting or stopping a child
// costs nothing for each need that stays available.
type needs struct {
	names []string // sorted, each once
	slots []int    // where the child is in each name's list of dependants
	unmet int      // how many of them are not available
	// held are the needs that count this child among their users.
	held []*child
	// rank is never below that of a need. See refuseCycle.
	rank int
}

func (c *child) needNames() []string {
	if c.needs == nil {
		return nil
	}
	return c.needs.names
}

func (c *child) hasNeed(name string) bool {
	_, found := slices.BinarySearch(c.needNames(), name)
	return found
}

func (c *child) needsMet() bool { return c.needs == nil || c.needs.unmet == 0 }

// named yields each name with its child, which is nil if there is none.
func (s *Supervisor) named(names []string) iter.Seq2[string, *child] {
	return func(yield func(string, *child) bool) {
		for _, name := range names {
			if s.steps++; !yield(name, s.children[name]) {
				return
			}
		}
	}
}

// dependantsOf yields the children that need name, mostly in the order added.
func (s *Supervisor) dependantsOf(name string) iter.Seq[*child] {
	return func(yield func(*child) bool) {
		for _, dependant := range s.dependants[name] {
			if s.steps++; !yield(dependant) {
				return
			}
		}
	}
}

// link gives c its needs, which refuseCycle must have passed.
func (s *Supervisor) link(c *child, names []string) {
	c.needs = nil
	if len(names) == 0 {
		return
	}
	names = slices.Clone(names)
	slices.Sort(names)
	c.needs = &needs{names: slices.Compact(names), rank: s.highestRank(names)}
	for name, need := range s.named(c.needs.names) {
		c.needs.slots = append(c.needs.slots, len(s.dependants[name]))
		s.dependants[name] = append(s.dependants[name], c)
		if !need.available() {
			c.needs.unmet++
		}
	}
}

// unlink takes c out of each list of dependants, whose last entry takes its slot.
func (s *Supervisor) unlink(c *child) {
	for i, name := range c.needNames() {
		list, slot := s.dependants[name], c.needs.slots[i]
		last := len(list) - 1
		moved := list[last]
		at, _ := slices.BinarySearch(moved.needs.names, name)
		list[slot], moved.needs.slots[at] = moved, slot
		if s.dependants[name] = slices.Delete(list, last, last+1); last == 0 {
			delete(s.dependants, name)
		}
	}
}

// recount tells c's dependants that it has become available, or stopped being so.
func (s *Supervisor) recount(c *child) {
	change := 1
	if c.available() {
		change = -1
	}
	for dependant := range s.dependantsOf(c.name) {
		dependant.needs.unmet += change
	}
}

// startDependants must be called when c has become available.
func (s *Supervisor) startDependants(c *child) {
	for dependant := range s.dependantsOf(c.name) {
		s.advance(dependant)
	}
}

// stopDependants must be called when c has stopped being available. Those that
// have yet to stop become its users.
func (s *Supervisor) stopDependants(c *child) {
	for dependant := range s.dependantsOf(c.name) {
		s.advance(dependant)
		// What needs a Once child does not need what that needed. It still
		// keeps its place in the order of a shutdown.
		indirect := dependant.users > 0 && (!dependant.spec.once || !s.life.alive())
		if dependant.attempt != nil || indirect {
			c.users++
			dependant.needs.held = append(dependant.needs.held, c)
		}
	}
}

// releaseNeeds must be called each time that c has become idle.
func (s *Supervisor) releaseNeeds(c *child) {
	if c.needs == nil {
		return
	}
	held := c.needs.held
	c.needs.held = nil
	for _, need := range held {
		if need.users--; need.users > 0 {
			continue
		}
		becameIdle := need.idle()
		s.advance(need)
		if becameIdle {
			s.releaseNeeds(need)
		}
	}
}

// unmetNeeds returns the sorted names of c's needs that are not available.
func (s *Supervisor) unmetNeeds(c *child) (names []string) {
	for name, need := range s.named(c.needNames()) {
		if !need.available() {
			names = append(names, name)
		}
	}
	return names
}

// usersOf returns the sorted names of the dependants that c waits for.
func (s *Supervisor) usersOf(c *child) (names []string) {
	if c.users == 0 {
		return nil
	}
	for dependant := range s.dependantsOf(c.name) {
		if len(dependant.needs.held) > 0 {
			names = append(names, dependant.name)
		}
	}
	slices.Sort(names)
	return names
}
