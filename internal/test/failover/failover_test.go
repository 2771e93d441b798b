//go:build linux

package failover_test

import (
	"flag"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

var (
	rounds = flag.Int("rounds", 12, "how many faults to cause")
	seed   = flag.Uint64("seed", 1, "picks the faults, their victims and all waits")
)

// seeded returns the seed's numbers for one use. Uses do not share them, so how many one
// takes, which may depend on timing, changes no other's.
func seeded(use string) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(crc32.ChecksumIEEE([]byte(use)))))
}

func TestMain(m *testing.M) {
	flag.Parse()
	if url := os.Getenv(urlVariable); url != "" {
		runReplica(url, os.Getenv(nameVariable))
		return
	}
	goleak.VerifyTestMain(m)
}

func TestReplicasKeepEveryPromiseThroughRandomFaults(t *testing.T) {
	c := newCluster(t)
	var deck []fault
	for round := 1; round <= *rounds; round++ {
		// Each fault has its turn before any has another.
		if len(deck) == 0 {
			deck = slices.Clone(faults)
			c.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		victim, role := c.pickVictim()
		t.Logf("round %d: %s, %s, behind PgBouncer: %v", round, deck[0].name, role, victim.pooled)
		c.tell(command{Do: resume})
		c.waitUpTo(lease / 4)
		deck[0].cause(c, victim)
		deck = deck[1:]
		c.awaitProgress()
		c.pause()
		c.ledger.audit(t, c.observer)
		c.awaitAgreement()
		c.mayRollBack = false
	}

	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Empty(t, l.broken)
	t.Logf("%d terms; writes: %v; revoked passwords refused: %d; rollbacks accepted: %d", len(l.beginnings), l.totals, l.heard[oldRefused], c.rollbackCount)
	require.Positive(t, l.heard[keptAccepted], "a store that accepts no password would pass")
}

// cluster is a primary, its synchronous standby and three replicas. Each replica has a proxy
// of its own to each server, and the first replica reaches both through PgBouncer.
type cluster struct {
	t       *testing.T
	random  *rand.Rand
	servers [2]*pgtest.Server
	// primaryIndex indexes servers, and each member's proxies.
	primaryIndex int
	// database is a URL that leads to whichever server is the primary.
	database string
	// observer is the test's own store, which never leads.
	observer *store.Store
	ledger   *ledger
	members  [3]*member
	started  int
	// mayRollBack says that this round can lose a commit that was visible and never acknowledged.
	mayRollBack   bool
	rollbackCount int
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, random: seeded(""), ledger: newLedger()}
	c.servers[0] = pgtest.New(t)
	database := c.primary().Database(t)
	pgtest.Check(t, c.primary().RequireStandby())
	c.servers[1] = c.primary().Standby(t)
	c.database = pgtest.JoinHosts(database, c.standby().Locate(database)) + "&target_session_attrs=read-write"
	c.observer = must(pgstore.Open(t.Context(), c.database, store.Config{Lease: lease, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { require.NoError(t, c.observer.Close()) })
	for _, name := range []string{"db", "web"} {
		must(c.observer.AddApplication(t.Context(), store.Application{Name: name, Spec: &state.Spec{Image: name}, Scale: 1}))
	}
	for i := range c.members {
		m := &member{pooled: i == 0}
		for serverIndex, server := range c.servers {
			target := server.Locate(database)
			if m.pooled {
				var err error
				target, err = server.Pooled(database)
				pgtest.Check(t, err)
			}
			m.proxies[serverIndex] = must(pgtest.NewProxy(target))
			t.Cleanup(m.proxies[serverIndex].Close)
		}
		c.members[i] = m
	}
	for _, m := range c.members {
		c.start(m)
	}
	c.awaitAgreement()
	return c
}

func (c *cluster) primary() *pgtest.Server { return c.servers[c.primaryIndex] }

func (c *cluster) standby() *pgtest.Server { return c.servers[1-c.primaryIndex] }

func (c *cluster) proxyToPrimary(m *member) *pgtest.Proxy { return m.proxies[c.primaryIndex] }

// start gives a member a new process, with a name that none has had.
func (c *cluster) start(m *member) {
	c.started++
	name := fmt.Sprint("replica", c.started)
	m.running.Store(startProcess(c.t, name, pgtest.JoinHosts(m.proxies[0].URL, m.proxies[1].URL)+"&application_name="+name, func(from *process, e event) {
		if c.ledger.note(from, e); e.Is == revoked {
			c.tell(e.Login)
		}
	}))
}

func (c *cluster) tell(what command) {
	for _, m := range c.members {
		if p := m.running.Load(); p != nil {
			p.commands <- what
		}
	}
}

// pickVictim picks the leader two times in three.
func (c *cluster) pickVictim() (_ *member, role string) {
	leader := c.ledger.latestLeader()
	i := slices.IndexFunc(c.members[:], func(m *member) bool { return m.running.Load() == leader })
	if after := c.random.IntN(6); after == 1 || after == 2 {
		return c.members[(i+after)%len(c.members)], "a follower"
	}
	return c.members[max(i, 0)], "the leader"
}

func (c *cluster) waitUpTo(limit time.Duration) { sleepUpTo(c.random, limit) }

func sleepUpTo(random *rand.Rand, limit time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(limit))))
}

func (c *cluster) until(what string, done func() bool) {
	c.t.Helper()
	for start := time.Now(); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > patience {
			require.FailNow(c.t, "waited too long until "+what, "broken promises: %q", c.ledger.brokenPromises())
		}
	}
}

// awaitProgress waits until all work again, with a leader.
func (c *cluster) awaitProgress() {
	// The observer detects its own rollback at its first read after a promotion.
	c.until("the test can read", func() bool { return digestOf(c.t.Context(), c.observer) != "" })
	for _, m := range c.members {
		p := m.running.Load()
		before := p.refusals.Load()
		c.until(p.name+" refuses a password that has just been revoked", func() bool {
			c.acceptExpectedRollback()
			return p.refusals.Load() >= before+3
		})
	}
}

// acceptExpectedRollback fails the test if a round that can lose no commit has a rollback.
func (c *cluster) acceptExpectedRollback() {
	if err := c.observer.PendingRollback(); err != nil {
		require.True(c.t, c.mayRollBack, "unexpected rollback: %v", err)
		if c.observer.AcceptRollback(c.t.Context()) == nil {
			c.rollbackCount++
		}
	}
}

// pause returns once no write is under way, also in the server.
func (c *cluster) pause() {
	c.tell(command{Do: pause})
	for _, m := range c.members {
		m.running.Load().await(paused)
	}
	// This changes nothing, but waits for the model's lock.
	c.until("the test can write", func() bool { return c.observer.RemoveApplication(c.t.Context(), state.Ref{UID: state.NewUID()}) == nil })
}

// awaitAgreement tries again, since on a busy machine a new term can come between two answers.
func (c *cluster) awaitAgreement() {
	c.until("all replicas are live and agree", func() bool {
		c.tell(command{Do: settle})
		var digests []string
		for _, m := range c.members {
			digests = append(digests, m.running.Load().await(settled).Text)
		}
		require.Empty(c.t, c.ledger.brokenPromises())
		digests = append(digests, digestOf(c.t.Context(), c.observer))
		return digests[0] != "" && len(slices.Compact(digests)) == 1
	})
}
