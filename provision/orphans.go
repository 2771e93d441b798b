package provision

import (
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

var errOrphan = backoff.Permanent(errors.New("orphan: the cloud has this, and State has no record of it"))

// orphan deals with a key that has no record, whatever the filter says.
func (e *engine[S, O]) orphan(ctx context.Context, p *Pass[S, O]) error {
	if p.memory.toDelete == nil {
		if exists, err := e.exists(ctx, p); err != nil || !exists {
			return err
		}
		if err := e.noteOrphan(ctx, p); err != nil {
			return err
		}
	}

	p.Record = *p.memory.toDelete
	p.Life, p.Observed = state.Dead, p.Report.Observed
	if proved, err := e.cleanUp(ctx, p); !proved {
		return err
	}
	// While reads still find it, a watch is bound to name it again.
	p.memory = memory[S, O]{deleted: !p.Retain}
	_, err := e.exists(ctx, p)
	return err
}

// exists forgets what the cloud no longer has, once no write can bring it back.
func (e *engine[S, O]) exists(ctx context.Context, p *Pass[S, O]) (exists bool, err error) {
	if e.finder != nil {
		if exists, err = e.finder.Exists(ctx, p.Ref); err != nil || exists {
			return exists, err
		}
	}
	if e.finder != nil && e.RemoveOrphans && p.memory.inFlight.failed != nil && p.Settling() > 0 {
		p.RequeueAfter(p.Settling())
	} else {
		p.memory = memory[S, O]{}
	}
	return false, nil
}

// noteOrphan returns nil if it is to be deleted.
func (e *engine[S, O]) noteOrphan(ctx context.Context, p *Pass[S, O]) error {
	// This comes first, so that a hook which panics cannot keep it.
	if e.RemoveOrphans || p.memory.deleted {
		p.memory.toDelete = new(p.Record)
	}
	if p.memory.deleted {
		return nil
	}
	if e.RemoveOrphans {
		e.Logger.WarnContext(ctx, "removing an orphan", "key", p.Ref)
	}
	if e.OnOrphan != nil {
		e.OnOrphan(p.Ref)
	}
	if !e.RemoveOrphans {
		return errOrphan
	}
	return nil
}
