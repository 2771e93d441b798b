package queue

// fifo is a list of entries, oldest first. It is linked through the entries
// themselves, since container/list would allocate for each one.
type fifo[K comparable] struct {
	front, back *entry[K]
	lastTurn    uint64 // the value of ready.turns when it last gave a key
}

// push appends e, which must be in no fifo.
func (f *fifo[K]) push(e *entry[K]) {
	if f.back == nil {
		f.front = e
	} else {
		f.back.next, e.prev = e, f.back
	}
	f.back = e
}

// pushFront prepends e, which must be in no fifo.
func (f *fifo[K]) pushFront(e *entry[K]) {
	if f.front == nil {
		f.back = e
	} else {
		f.front.prev, e.next = e, f.front
	}
	f.front = e
}

// remove unlinks e, which must be in f.
func (f *fifo[K]) remove(e *entry[K]) {
	if e.prev == nil {
		f.front = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		f.back = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
}
