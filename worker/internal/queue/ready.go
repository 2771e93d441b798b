package queue

// maxOvertakes is how many live changes may go in a row while other work waits.
const maxOvertakes = 3

// Skip names the keys that a consumer has no room for. It needs Config.Prioritize.
type Skip struct {
	Failing bool // keys whose last attempt failed
	Resyncs bool // keys that are ready only for a resync, and are not failing
}

// ready has the keys that wait for a consumer. Each kind of work waits apart, so
// that a kind that is skipped, or has a long backlog, delays no other.
type ready[K comparable] struct {
	// prioritize is Config.Prioritize. Without it every key is in changed.
	prioritize bool

	// Live changes go first. These two take turns.
	changed, changedFailing fifo[K]
	// The other work takes turns at what is left.
	due, retries, listed, resyncs fifo[K]

	count     int    // of the keys in all of them
	turns     uint64 // taken so far
	overtakes int    // by live changes, since other work last had a turn
}

// fifoOf returns where e waits. That depends on e.dirty and e.failure, so neither
// may change while it does, except through raise.
func (r *ready[K]) fifoOf(e *entry[K]) *fifo[K] {
	switch failing := e.isFailing(); {
	case !r.prioritize, e.dirty == Changed && !failing:
		return &r.changed
	case e.dirty == Changed:
		return &r.changedFailing
	case failing:
		return &r.retries
	case e.dirty == Due:
		return &r.due
	case e.dirty == Listed:
		return &r.listed
	}
	return &r.resyncs
}

func (r *ready[K]) push(e *entry[K]) {
	r.fifoOf(e).push(e)
	r.count++
}

func (r *ready[K]) pushFront(e *entry[K]) {
	r.fifoOf(e).pushFront(e)
	r.count++
}

func (r *ready[K]) remove(e *entry[K]) {
	r.fifoOf(e).remove(e)
	r.count--
}

// raise gives a ready key a stronger reason. It keeps its place unless that makes
// it another kind of work.
func (r *ready[K]) raise(e *entry[K], why Reason) {
	from := r.fifoOf(e)
	e.dirty = why
	if to := r.fifoOf(e); to != from {
		from.remove(e)
		to.push(e)
	}
}

// pop removes the next key that is not to be skipped, or returns nil.
func (r *ready[K]) pop(skip Skip) *entry[K] {
	from := &r.changed
	if r.prioritize {
		from = r.takeTurn(skip)
	}
	if from == nil || from.front == nil {
		return nil
	}
	e := from.front
	r.remove(e)
	return e
}

// takeTurn returns the fifo that the next key comes from, or nil.
func (r *ready[K]) takeTurn(skip Skip) *fifo[K] {
	live := r.nextOf(skip, &r.changed, &r.changedFailing)
	other := r.nextOf(skip, &r.due, &r.retries, &r.listed, &r.resyncs)
	next := live
	switch {
	case other == nil:
	case live != nil && r.overtakes < maxOvertakes:
		r.overtakes++
	default:
		next, r.overtakes = other, 0
	}
	if next != nil {
		r.turns++
		next.lastTurn = r.turns
	}
	return next
}

// nextOf returns, of the fifos that have a key to give, the one whose last turn was
// longest ago, or nil.
func (r *ready[K]) nextOf(skip Skip, fifos ...*fifo[K]) (next *fifo[K]) {
	for _, f := range fifos {
		switch {
		case f.front == nil:
		case skip.Failing && (f == &r.changedFailing || f == &r.retries):
		case skip.Resyncs && f == &r.resyncs:
		case next == nil || f.lastTurn < next.lastTurn:
			next = f
		}
	}
	return next
}
