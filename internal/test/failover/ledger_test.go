//go:build linux

package failover_test

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/store"
)

// ledger is what the replicas have said, to be compared with what the database holds.
type ledger struct {
	mu sync.Mutex
	// writes has those since the last audit.
	writes map[write]outcome
	// beginnings has what each term found of the terms before it.
	beginnings map[int64]counts
	// leader is the process whose term is the latest.
	leader *process
	term   int64
	heard  map[news]int
	broken []string

	// These are as of the last audit.
	rotations int64
	names     map[string]bool
	counts    counts
	totals    map[writeKind]map[outcome]int
}

func newLedger() *ledger {
	return &ledger{
		writes: map[write]outcome{}, beginnings: map[int64]counts{}, heard: map[news]int{}, names: map[string]bool{},
		totals: map[writeKind]map[outcome]int{rotation: {}, named: {}, fenced: {}},
	}
}

func (l *ledger) note(from *process, e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.heard[e.Is]++; e.Is {
	case wrote:
		l.writes[e.Write] = e.Outcome
	case began:
		if _, again := l.beginnings[e.Term]; again {
			l.broken = append(l.broken, termName(e.Term)+" began twice")
		}
		if l.beginnings[e.Term] = e.Counts; e.Term > l.term {
			l.leader, l.term = from, e.Term
		}
	case broke:
		l.broken = append(l.broken, from.name+": "+e.Text)
	default:
	}
}

func (l *ledger) latestLeader() *process {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leader
}

func (l *ledger) brokenPromises() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.broken)
}

// audit checks the writes since the last one against a store that nobody writes to. Doing
// so after each round keeps those of unknown outcome too few to hide a wrong count.
func (l *ledger) audit(t *testing.T, s *store.Store) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Empty(t, l.broken)
	l.auditRotations(t, s)
	l.auditNames(t, s)
	l.auditTerms(t, s)
	for w, result := range l.writes {
		l.totals[w.Kind][result]++
	}
	clear(l.writes)
}

func (l *ledger) auditRotations(t *testing.T, s *store.Store) {
	count := map[outcome]int64{}
	for w, result := range l.writes {
		if w.Kind == rotation {
			count[result]++
		}
	}
	operator, _, err := s.ModelOperator().ModelOperator(t.Context())
	require.NoError(t, err)
	made := operator.Rotation - l.rotations
	require.GreaterOrEqual(t, made, count[acknowledged], "an acknowledged rotation was lost")
	require.LessOrEqual(t, made, count[acknowledged]+count[unknown], "a rotation was applied twice, or though it was refused")
	l.rotations = operator.Rotation
}

func (l *ledger) auditNames(t *testing.T, s *store.Store) {
	stored := map[string]bool{}
	for _, record := range must(tableOf(s, named).List(t.Context())) {
		stored[record.Ref.Name] = true
	}
	for w, result := range l.writes {
		if w.Kind == named && (result == acknowledged || result == unknown && stored[w.Name]) {
			l.names[w.Name] = true
		}
	}
	for name := range l.names {
		require.True(t, stored[name], "the record %s was lost", name)
	}
	for name := range stored {
		require.True(t, l.names[name], "the record %s was stored, though that was refused or had been seen to fail", name)
	}
}

func (l *ledger) auditTerms(t *testing.T, s *store.Store) {
	stored := must(countsOf(t.Context(), s, math.MaxInt64))
	for term, found := range l.beginnings {
		for name, number := range stored {
			if termOf(name) < term {
				require.Equal(t, found[name], number, "a write of %s was accepted after term %d began", name, term)
			}
		}
	}
	for name, number := range l.counts {
		require.GreaterOrEqual(t, stored[name], number, "a write of %s was lost", name)
	}
	for w, result := range l.writes {
		if w.Kind == fenced && result == acknowledged {
			require.GreaterOrEqual(t, stored[w.Name], w.Number, "an acknowledged write of %s was lost", w.Name)
		}
		if w.Kind == fenced && result == refused {
			require.NotEqual(t, stored[w.Name], w.Number, "a refused write of %s was stored", w.Name)
		}
	}
	l.counts = stored
}
