package worker

import (
	"slices"
	"strconv"
	"sync"

	"github.com/chandler-go/chandler/internal/safe"
)

// nestedKey finds, in a context, the *nestedReporters of the function that was
// given it.
type nestedKey struct{}

// nestedReporters are the workers that one function is running through [Run].
// Their reports are that function's report.
type nestedReporters struct {
	mu sync.Mutex
	// Entries are pointers because a Reporter need not be comparable.
	entries []*Reporter
}

// add returns the entry to remove later, which is nil if w has no report.
func (n *nestedReporters) add(w Worker) *Reporter {
	reporter, ok := w.(Reporter)
	if !ok {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entries = append(n.entries, &reporter)
	return &reporter
}

func (n *nestedReporters) remove(entry *Reporter) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.Index(n.entries, entry); i >= 0 {
		n.entries = slices.Delete(n.entries, i, i+1)
	}
}

// describe merges a single reporter into r. Several become numbered children, as
// r has room for the Work of only one. The caller must hold no lock.
func (n *nestedReporters) describe(r *Report) {
	n.mu.Lock()
	entries := slices.Clone(n.entries)
	n.mu.Unlock()

	if len(entries) == 1 {
		r.merge(*entries[0])
		return
	}
	for i, entry := range entries {
		child := reportOf(*entry)
		child.Name = strconv.Itoa(i + 1)
		r.Children = append(r.Children, child)
	}
}

// merge adds what a worker says of itself to what its owner says of it.
func (r *Report) merge(reporter Reporter) {
	own := reportOf(reporter)
	r.Work, r.Job, r.Lead, r.StopBy = own.Work, own.Job, own.Lead, own.StopBy
	r.Children = append(r.Children, own.Children...)
	if r.LastError == "" {
		r.LastError = own.LastError
	}
}

func reportOf(reporter Reporter) (r Report) {
	if err := safe.Call(func() error { r = reporter.Report(); return nil }); err != nil {
		return Report{State: Running, LastError: "reporting: " + err.Error()}
	}
	return r
}
