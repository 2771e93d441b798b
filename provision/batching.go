package provision

// Batcher is a [State] that stores concurrent writes in one commit. A pass then releases its slot
// while it waits for its hold or its last report, so Concurrency bounds only the calls of the driver
// and the filter. Up to 2,048 passes may be waiting. With any other State, a pass keeps its slot.
type Batcher interface {
	// BatchesWrites is called once, when the provisioner starts.
	BatchesWrites() bool
}

// releaseSlot is called before a write to State. The driver may be called again only after
// slot.Reacquire has succeeded. Otherwise the loop repeats the pass as soon as a slot is free,
// with a new timeout and from a new read.
func (e *engine[S, O]) releaseSlot(p *Pass[S, O]) {
	if e.batchesWrites && !p.again {
		p.slot.Release()
	}
}
