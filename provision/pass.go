package provision

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/redact"
	"github.com/chandler-go/chandler/internal/slot"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Pass is one look at one record. It belongs to the call that was given it.
type Pass[S, O any] struct {
	state.Record[S, O]
	// Status is what to report. It starts as active for an Ensure, and as waiting
	// for a Delete. A failure takes its place.
	Status state.Status
	// Observed is what to report beside it, also if the call fails. It starts as the
	// record's, whose maps and slices it shares: replace those, and do not edit them.
	Observed O
	// SecretEnv has variables for the units of the record's owner, such as a database's
	// URL. It starts as the record's, and is kept as Observed is.
	SecretEnv map[string]state.Secret
	// DecodeError is nil, except in the Delete of a record whose stored Spec or Observed
	// does not decode. That value then has only the fields that did.
	DecodeError *state.DecodeError

	engine *engine[S, O]
	slot   slot.Slot
	// memory is this pass's copy, which the engine takes back at its end.
	memory memory[S, O]
	// acting is set once the record is known to be this provisioner's.
	acting            bool
	again             bool
	stage             stage
	requeue, cooldown time.Duration
	// heldAtCreation is inFlight.firstHolder for a record that State created with the hold.
	heldAtCreation bool
	// polling says that requeue is for a deletion in progress.
	polling bool
	// createDelay is how long [Pass.Create] was refused for when Ensure began.
	createDelay time.Duration
}

// stage is how far a pass's call of Ensure has come.
type stage uint8

const (
	ensureStarted stage = iota + 1
	ensureSucceeded
)

// Held reports whether the record has this provisioner's hold.
func (p *Pass[S, O]) Held() bool { return slices.Contains(p.Holds, p.engine.Hold) }

// isOnlyHeld reports whether the record was held ahead of its first Ensure, which has not begun.
func (p *Pass[S, O]) isOnlyHeld() bool {
	// An agent whose watch has failed may have been replaced meanwhile, by one with the same hold.
	isOnlyHolder := p.heldAtCreation || p.memory.inFlight.firstHolder && !p.engine.relister.hasFailed.Load()
	// A State that can lose holds can lose reports too, and toDelete then records the call.
	hasCalled := p.memory.unreportedCall || p.memory.toDelete != nil || p.Report.Status.Value != ""
	return isOnlyHolder && !hasCalled && p.engine.planner == nil
}

// isRetained reports whether the record is being removed, and its object is to stay.
func (p *Pass[S, O]) isRetained() bool { return p.Retain && p.Life != state.Alive }

// Logger returns the provisioner's logger. It redacts the secrets that the record has now
// from messages, and from attributes that are strings or errors.
func (p *Pass[S, O]) Logger() *slog.Logger {
	if p.engine.trustsText {
		return p.engine.Logger
	}
	return slog.New(redact.NewHandler(p.engine.Logger.Handler(), p.listSecrets()))
}

// RequeueAfter asks for another pass after a time, unless this one fails. Of several
// times the shortest counts, and one that is not positive asks for nothing.
func (p *Pass[S, O]) RequeueAfter(d time.Duration) {
	if d > 0 && (p.requeue == 0 || d < p.requeue) {
		p.requeue = d
	}
}

// Cooldown delays the record's next pass until d after this one ends. It is for a record
// so large that a pass for each of its changes would cost too much.
func (p *Pass[S, O]) Cooldown(d time.Duration) { p.cooldown = d }

func (p *Pass[S, O]) waitForCooldown(ctx context.Context) {
	if p.cooldown > 0 {
		p.slot.Release()
		backoff.Sleep(ctx, p.cooldown)
		p.cooldown = 0
	}
}

// Again asks for another pass, from a fresh read, with no delay but a Cooldown. This
// pass's Observed and SecretEnv are stored, and its Status is not. It is for an Ensure that
// has taken one step of several.
func (p *Pass[S, O]) Again() { p.again = true }

// Write makes one write to the cloud, for a driver with Config.MarksWrites. It notes
// an outcome that is unknown, and makes a refusal permanent.
func (p *Pass[S, O]) Write(write func() error) error { return p.WritePart("", write) }

// WritePart is [Pass.Write] for a part of the record, such as one of its attachments.
func (p *Pass[S, O]) WritePart(part Part, write func() error) error {
	known := false // It stays so through a panic.
	defer func() {
		if !known {
			p.memory.inFlight.recordFailure(part)
		}
	}()
	err := write()
	known = outcomeKnown(err)
	return permanentIfRefused(err)
}

// Part names a part of a record whose writes can settle apart from the others'.
type Part string

// Settling returns how much longer an earlier write may still take effect, or a new object
// be invisible. If it is zero as a Delete begins, and that says gone, the pass is the last.
func (p *Pass[S, O]) Settling() time.Duration { return p.PartSettling("") }

// PartSettling is [Pass.Settling] without the writes to the record's other parts.
func (p *Pass[S, O]) PartSettling(part Part) time.Duration {
	return max(p.getWriteDelay(part), p.engine.getDelayUntil(p.memory.inFlight.creation.removeAfter))
}

// getWriteDelay returns how much longer a write of unknown outcome may take effect.
func (p *Pass[S, O]) getWriteDelay(part Part) time.Duration {
	return max(p.getSettleDelay(p.memory.inFlight.failed[part]), p.getRestartDelay())
}

// getRestartDelay returns how much longer a call of an earlier process may take effect.
// That process may have died in the middle of a call for any record that it held.
func (p *Pass[S, O]) getRestartDelay() time.Duration {
	if p.memory.inFlight.firstHolder || p.heldAtCreation {
		return 0
	}
	return p.getSettleDelay(p.engine.started)
}

// getSettleDelay returns how much of Settle is left after a call that ended at the given time.
func (p *Pass[S, O]) getSettleDelay(ended time.Time) time.Duration {
	if ended.IsZero() {
		return 0
	}
	return max(time.Until(ended.Add(p.engine.Settle)), 0)
}

// Remember returns a value that lasts from pass to pass of one record, until its
// clean-up is proved or the provisioner stops. It is zero at first. A driver has
// one such type.
func Remember[V, S, O any](p *Pass[S, O]) *V {
	if p.memory.driver == nil {
		p.memory.driver = new(V)
	}
	return p.memory.driver.(*V)
}

// Remembers reports whether [Remember] has a value for the record.
func (p *Pass[S, O]) Remembers() bool { return p.memory.driver != nil }
