package db

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/chandler-go/chandler/internal/membership"
)

// LeadLog records what one call of Lead waits for, and logs each reason once.
type LeadLog struct {
	Logger *slog.Logger
	// wait is nil from the start of a term until its end.
	wait atomic.Pointer[leadWait]
}

type leadWait struct {
	reason string
	// err may be nil. Its text can differ at each attempt, so only a new reason is logged.
	err error
}

func (l *LeadLog) recordWait(reason string, err error) {
	switch previous := l.wait.Swap(&leadWait{reason, err}); {
	case previous != nil && previous.reason == reason:
	case err == nil:
		l.Logger.Info("waiting to lead", "for", reason)
	default:
		l.Logger.Warn("waiting to lead", "for", reason, "error", err)
	}
}

func (l *LeadLog) recordWriteFailure(err error) {
	switch {
	case isOutage(err):
		l.recordWait("the database", err)
	case errors.Is(err, membership.ErrSlow):
		l.recordWait("a faster database", err)
	default:
		l.recordWait("a write of the lease to succeed", err)
	}
}

func (l *LeadLog) recordWin(term int64) {
	l.wait.Store(nil)
	l.Logger.Info("leading", "term", term)
}

func (l *LeadLog) recordLoss(term int64) {
	l.wait.Store(&leadWait{reason: "the work of the last term to stop"})
	l.Logger.Warn("lost the lead", "term", term)
}

// WaitingFor is empty during a term.
func (l *LeadLog) WaitingFor() string {
	switch w := l.wait.Load(); {
	case w == nil:
		return ""
	case w.err == nil:
		return w.reason
	default:
		return w.reason + ": " + w.err.Error()
	}
}
