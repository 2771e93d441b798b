package storage

import (
	"context"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/slot"
)

// getSlot returns the slot that Ensure releases for the writes between its steps. It must reacquire
// the slot before the next call of the provider or the filter.
func (d *driver) getSlot(ctx context.Context) slot.Slot {
	if !d.batchesWrites {
		return slot.Fixed{}
	}
	return slot.FromContext(ctx)
}

// yieldSlot ends an Ensure that could not reacquire its slot. The next pass continues from the
// record. stateErr is that of the last write, and is retried since steps may remain.
func yieldSlot(p *pass, stateErr error) error {
	p.Again()
	return provisioner.MakeRetryable(stateErr)
}
