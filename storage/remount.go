package storage

import (
	"context"
	"fmt"

	"github.com/chandler-go/chandler/state"
)

// This file recovers a filesystem for which the mounter has returned ErrAborted.

// requestReattach returns the status data that makes State stop the unit and replace its
// attachment. It returns nil for storage that no unit has.
func requestReattach(item state.Storage) map[string]string {
	for _, a := range item.Attachments {
		if a.Host.Unit != "" {
			return map[string]string{state.DataReattach: string(a.UID)}
		}
	}
	return nil
}

// remount is for storage that has no unit to stop. It fails while a mount is in use.
func (d *driver) remount(ctx context.Context, p *pass, cause error) error {
	*attachedNow(p) = nil
	for _, a := range p.Spec.Attachments {
		t, err := d.task(p, step{detach, a.UID})
		if err != nil || !t.backed {
			return cause
		}
		if !t.attachmentHeld {
			continue
		}
		if err := p.WritePart(t.part(), func() error { return t.mounter.Unmount(ctx, t.attachment) }); err != nil {
			return fmt.Errorf("%w; %w", cause, err)
		}
	}
	p.Logger().WarnContext(ctx, "mounting an aborted filesystem again", "key", p.Ref, "error", cause)
	return d.takeSteps(ctx, p)
}
