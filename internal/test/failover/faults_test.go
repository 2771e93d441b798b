//go:build linux

package failover_test

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/internal/test/pgtest"
)

// member is one of a cluster's places for a replica.
type member struct {
	proxies [2]*pgtest.Proxy
	pooled  bool
	running atomic.Pointer[process]
}

// fault is something that goes wrong. It has been mended when cause returns.
type fault struct {
	name  string
	cause func(c *cluster, victim *member)
}

var faults = []fault{
	{"kill -9", (*cluster).kill},
	{"SIGSTOP in mid-commit", (*cluster).freeze},
	{"a cut connection", (*cluster).cut},
	{"a lost commit reply", (*cluster).loseReply},
	{"a lost or stalled commit", (*cluster).loseCommit},
	{"a database restart", (*cluster).restart},
	{"a promotion of the synchronous standby", (*cluster).promote},
	{"a promotion after commits whose wait for the standby was interrupted", (*cluster).promoteAfterInterruptedWaits},
}

// outage is sometimes shorter than the lease, and more often longer.
func (c *cluster) outage() {
	time.Sleep(lease / 2)
	c.waitUpTo(3 * lease / 2)
}

func (c *cluster) kill(victim *member) {
	victim.running.Swap(nil).kill()
	c.waitUpTo(lease)
	c.start(victim)
	victim.running.Load().commands <- command{Do: resume}
}

// freeze stops the victim at moments until it has the model's lock in one. Its commit
// is then sent when it thaws, by when others have taken the lock away.
func (c *cluster) freeze(victim *member) {
	p := victim.running.Load()
	moments := seeded(p.name + " freezes")
	holdsLock := fmt.Sprintf(`SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND granted AND state = 'idle in transaction' AND application_name = '%s'`, p.name)
	c.until(p.name+" is stopped with the lock", func() bool {
		p.signal(syscall.SIGSTOP)
		if must(pgtest.Query(c.database, holdsLock)) != "0" {
			return true
		}
		p.signal(syscall.SIGCONT)
		sleepUpTo(moments, rest/4)
		return false
	})
	c.outage()
	p.signal(syscall.SIGCONT)
}

func (c *cluster) cut(victim *member) {
	c.proxyToPrimary(victim).Inject([]pgtest.Fault{pgtest.Refuse, pgtest.Silence}[c.random.IntN(2)])
	c.outage()
	c.proxyToPrimary(victim).Cut()
	c.proxyToPrimary(victim).Inject(pgtest.None)
}

func (c *cluster) loseReply(victim *member) { c.spoilCommits(victim, pgtest.LoseReply) }

func (c *cluster) loseCommit(victim *member) {
	c.spoilCommits(victim, []pgtest.Fault{pgtest.LoseCommit, pgtest.StallCommit}[c.random.IntN(2)])
}

// spoilCommits spoils several, so that one is likely to be a rotation's. Half the time the
// victim is then cut off, and so may not be able to ask what became of the last.
func (c *cluster) spoilCommits(victim *member, how pgtest.Fault) {
	for range 4 {
		c.proxyToPrimary(victim).Inject(how)
		c.until("the victim commits", func() bool { return c.proxyToPrimary(victim).Fault() == pgtest.None })
	}
	if c.random.IntN(2) == 0 {
		c.cut(victim)
	}
}

func (c *cluster) restart(*member) {
	[]func(){c.primary().Stop, c.primary().Crash}[c.random.IntN(2)]()
	c.waitUpTo(lease)
	pgtest.Check(c.t, c.primary().Resume())
}

// promote replaces the primary, which then returns as the new one's synchronous standby.
func (c *cluster) promote(*member) {
	c.primary().Crash()
	c.waitUpTo(lease)
	pgtest.Check(c.t, c.standby().Resume())
	c.primaryIndex = 1 - c.primaryIndex
	pgtest.Check(c.t, c.primary().Promote())
	pgtest.Check(c.t, c.standby().Follow(c.primary()))
}

// promoteAfterInterruptedWaits makes commits visible that the standby never receives.
func (c *cluster) promoteAfterInterruptedWaits(victim *member) {
	const blockedCommits = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	interruptions := []func(){
		func() { must(pgtest.Query(c.database, "SELECT pg_cancel_backend(pid)"+blockedCommits)) },
		func() { must(pgtest.Query(c.database, "SELECT pg_terminate_backend(pid)"+blockedCommits)) },
		func() {
			c.primary().Crash()
			pgtest.Check(c.t, c.primary().Resume())
		},
	}
	c.mayRollBack = true
	c.standby().Crash()
	for _, i := range c.random.Perm(2 * len(interruptions)) {
		c.until("a commit waits for the standby", func() bool { return must(pgtest.Query(c.database, "SELECT count(*)"+blockedCommits)) != "0" })
		interruptions[i%len(interruptions)]()
	}
	c.waitUpTo(lease)
	c.promote(victim)
}
