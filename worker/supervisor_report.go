package worker

import (
	"slices"
	"strings"
)

// Report lists the children in order of name. Each entry includes the Work, Job, Lead,
// StopBy and Children of the worker that the child started, or is running through
// [Run].
func (s *Supervisor) Report() Report {
	r := s.life.report()
	if r.LastError == "" {
		r.LastError = errorText(s.events.failure())
	}

	s.mu.Lock()
	views := make([]childView, 0, len(s.children))
	for _, c := range s.list {
		views = append(views, s.view(c))
	}
	s.unlock()

	r.Children = slices.Grow(r.Children, len(views))
	for _, view := range views {
		r.Children = append(r.Children, view.complete())
	}
	slices.SortFunc(r.Children, func(a, b Report) int { return strings.Compare(a.Name, b.Name) })
	return r
}

// childView is the part of a child's report that is read under the lock. The
// rest calls a host's code.
type childView struct {
	report  Report
	err     error
	attempt *attempt
}

func (s *Supervisor) view(c *child) childView {
	r := Report{Name: c.name, Dynamic: c.spec.dynamic, State: reportedStates[c.state], Since: c.since, Restarts: max(c.starts-1, 0)}
	r.HeldUpBy = s.usersOf(c)
	if c.stalled {
		r.Stall = s.whatItWaitsFor(c)
	}
	switch {
	case c.state == childWaiting:
		r.WaitingFor = s.unmetNeeds(c)
	case c.state == childRestarting && c.timer != nil:
		r.NextStart = c.timer.at
	case c.state == childRestarting:
		// It is due, and waits only for its dependants to stop.
		r.NextStart = s.now
	}
	return childView{report: r, err: c.lastErr, attempt: c.attempt}
}

func (v childView) complete() Report {
	r := v.report
	r.LastError = errorText(v.err)
	if v.attempt != nil && v.attempt.nested.Load() != nil {
		v.attempt.reporters().describe(&r)
	}
	return r
}
