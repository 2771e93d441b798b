package firewall

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/chandler-go/chandler/state"
)

// bounds has an exposure that is at least as wide as whatever may be open for an
// application. It decides whether a failed change must close the application, or can
// leave it serving.
type bounds struct {
	// tried is what the last attempt asked for, and nil before this process's first.
	tried *state.Exposure
	// widest is nil if anything may be open, and so must be closed.
	widest *state.Exposure
	// closed says that the last thing known to have happened is a close.
	closed bool
	// A call of ours that asked for more than tried may land until lateUntil, so
	// widest is not to be trusted while that is set.
	lateUntil time.Time
}

// lose notes that anything may be open.
func (b *bounds) lose() { b.widest, b.closed = nil, false }

// narrowed notes that a call which began at the given time has left open no more
// than want, or if closed nothing but what attempts at want may open.
func (b *bounds) narrowed(want *state.Exposure, closed bool, began time.Time) {
	b.widest, b.closed = want, closed
	if !began.Before(b.lateUntil) {
		b.lateUntil = time.Time{}
	}
}

func (b *bounds) tooWide() bool { return b.tried != nil && b.widest == nil }

// attempt notes that want is about to be tried, and reports whether all that may
// be open is within it even if that fails. Earlier calls are settling for the given
// time.
func (b *bounds) attempt(want state.Firewall, settling time.Duration) (contained bool) {
	var narrower bool
	if b.tried != nil {
		contained = b.widest != nil && within(*b.widest, *want.Exposure)
		narrower = !within(*b.tried, *want.Exposure)
	} else {
		// Nothing came before a first generation, and a report of success is an
		// earlier process's word that this generation took the place of the rest.
		contained = want.Generation == 1 ||
			(want.Report.Generation == want.Generation && want.Report.Status.Value == state.StatusActive)
		narrower = !contained
	}
	if b.tried = want.Exposure; narrower && settling > 0 {
		b.lateUntil = time.Now().Add(settling)
	}
	contained = contained && b.lateUntil.IsZero()
	if b.widest = nil; contained {
		b.widest = want.Exposure
	}
	return contained
}

// within reports whether everyone who can reach something under inner can under
// outer too. It says no where it cannot tell: an annotation may be a restriction.
func within(inner, outer state.Exposure) bool {
	if inner.Hostname != outer.Hostname || inner.Path != outer.Path || inner.Target != outer.Target ||
		inner.TLSSecret != outer.TLSSecret || inner.Service != outer.Service ||
		!maps.Equal(inner.Annotations, outer.Annotations) || !maps.Equal(inner.Options, outer.Options) {
		return false
	}
	return covered(inner.Ports, outer.Ports, func(in, out state.ExposedPort) bool {
		return in.Number == out.Number && in.Target == out.Target && in.Protocol.OrTCP() == out.Protocol.OrTCP()
	}) && (len(outer.Sources) == 0 || covered(inner.Sources, outer.Sources, func(in, out netip.Prefix) bool {
		return out.Bits() <= in.Bits() && out.Contains(in.Addr())
	}))
}

// covered reports whether each of inner is covered by one of outer. An empty list
// stands for everything, so only another covers it.
func covered[E any](inner, outer []E, covers func(in, out E) bool) bool {
	if len(inner) == 0 {
		return len(outer) == 0
	}
	return !slices.ContainsFunc(inner, func(in E) bool {
		return !slices.ContainsFunc(outer, func(out E) bool { return covers(in, out) })
	})
}
