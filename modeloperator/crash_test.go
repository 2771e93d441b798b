package modeloperator_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

// crash is the death of the host in the nth call of one kind.
type crash struct {
	in  call
	nth int
	// A call that has no effect at once may be late. It then lands just before the
	// lateBy'th of the next host's calls that it races with, or after them all.
	hasEffect bool
	lateBy    int
	// restart restarts the agent as the host dies, and as a late call lands.
	restart bool
}

func (c crash) String() string {
	when := "before"
	switch {
	case c.hasEffect:
		when = "after"
	case c.lateBy > 0:
		when = fmt.Sprint("late by ", c.lateBy)
	}
	return fmt.Sprintf("%s %d %s restart %t", c.in, c.nth, when, c.restart)
}

// racesWith lists, for each write, the calls for which it matters whether that
// write has landed yet.
var racesWith = map[call][]call{
	hold:        {hold},
	report:      {report},
	addPassword: {readModel, checkPassword, addPassword, keepOnly},
	keepOnly:    {readModel, checkPassword, addPassword, keepOnly},
	storeConfig: {readConfig, storeConfig, addPassword, ensureAgent},
	ensureAgent: {storeConfig, ensureAgent, readAgent, keepOnly},
}

// survive starts a host that dies as c says, and then another. The agent must be
// able to log in after every call of both. It reports whether the host got as far
// as the crash, and whether a late call landed among the next host's.
func (r *rig) survive(c crash) (crashed, overlapped bool) {
	var (
		seen, since int
		inFlight    func() error
	)
	restart := func() {
		if c.restart && r.Cloud.RestartAgent() == nil {
			r.assertNotLockedOut("its restart")
		}
	}
	land := func() {
		_ = inFlight() // Nobody hears the reply.
		inFlight = nil
		r.assertNotLockedOut("the late " + c.in)
		restart()
	}
	r.intercept(func(kind call, effect func() error) error {
		if inFlight != nil && slices.Contains(racesWith[c.in], kind) {
			if since++; since == c.lateBy {
				overlapped = true
				land()
			}
		}
		if kind.writes() {
			defer r.assertNotLockedOut(kind)
		}
		if kind != c.in {
			return effect()
		}
		if seen++; crashed || seen != c.nth {
			return effect()
		}
		crashed = true
		switch {
		case c.hasEffect:
			_ = effect() // Nobody hears the reply.
		case c.lateBy > 0:
			inFlight = effect
		}
		restart()
		return errCrash
	})

	first := r.start()
	if !first.tap.dead.Load() {
		return false, false
	}
	r.stop(first)
	r.start()
	if c.lateBy > 0 {
		if inFlight != nil {
			r.Do(func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				land()
			})
		}
		r.Pass(2 * resync) // No watch tells of a late write to State.
	}
	return true, overlapped
}

// everyCrash runs a story once for each way to crash in it, until the story has no
// more such calls. It must have each kind of call at least once.
func everyCrash(t *testing.T, kinds []call, story func(r *rig, survive func())) {
	try := func(c crash) (crashed, overlapped bool) {
		t.Run(c.String(), func(t *testing.T) {
			inBubble(t, func(r *rig) { story(r, func() { crashed, overlapped = r.survive(c) }) })
		})
		return crashed, overlapped
	}
	for _, kind := range kinds {
		for _, restart := range []bool{false, true} {
			for nth := 1; ; nth++ {
				c := crash{in: kind, nth: nth, restart: restart}
				if crashed, _ := try(c); !crashed {
					require.Greater(t, nth, 1, "there was no call of %s", kind)
					break
				}
				try(crash{in: kind, nth: nth, restart: restart, hasEffect: true})
				for more := kind.writes(); more; {
					c.lateBy++
					_, more = try(c)
				}
			}
		}
	}
}

var passCalls = []call{readModel, readConfig, storeConfig, checkPassword, addPassword, ensureAgent, readAgent, report}

func TestFirstDeploymentSurvivesACrashAtEveryCall(t *testing.T) {
	t.Parallel()
	everyCrash(t, slices.Concat(passCalls, []call{watchModel, watchAgent, hold}), func(r *rig, survive func()) {
		survive()
		r.requireSettled()
	})
}

func TestRotationSurvivesACrashAtEveryCall(t *testing.T) {
	t.Parallel()
	everyCrash(t, slices.Concat(passCalls, []call{keepOnly}), func(r *rig, survive func()) {
		first := r.start()
		old := r.stored().Password()
		r.stop(first)
		r.rotate()
		survive()
		require.NotEqual(r.T, old, r.requireSettled())
		require.Zero(r.T, r.stored().APIPassword)
	})
}

func TestLateCallOfOneRotationDoesNotUpsetTheNext(t *testing.T) {
	t.Parallel()
	for _, kind := range []call{storeConfig, addPassword, ensureAgent, keepOnly} {
		for lateBy, more := 1, true; more; lateBy++ {
			more = false
			subtest(t, fmt.Sprint(kind, " late by ", lateBy), func(r *rig) {
				r.stop(r.start())
				r.rotate()
				var inFlight func() error
				r.intercept(func(c call, effect func() error) error {
					if c != kind {
						return effect()
					}
					inFlight = effect
					return errCrash
				})
				r.stop(r.start())
				r.intercept(nil)
				r.start()
				old, calls := r.requireSettled(), 0

				r.intercept(func(c call, effect func() error) error {
					if slices.Contains(racesWith[kind], c) {
						if calls++; calls == lateBy {
							_ = inFlight() // Nobody hears the reply.
							r.assertNotLockedOut("the late " + kind)
						}
					}
					defer r.assertNotLockedOut(c)
					return effect()
				})
				r.rotate()
				r.forbidLockout()
				r.Pass(2 * resync)
				require.NotEqual(r.T, old, r.requireSettled())
				more = calls > lateBy
			})
		}
	}
}

func TestRemovalSurvivesACrashAtEveryCall(t *testing.T) {
	for _, kind := range []call{readModel, deleteAgent, liftHold} {
		for _, c := range []crash{{in: kind, nth: 1}, {in: kind, nth: 1, hasEffect: true}} {
			subtest(t, c.String(), func(r *rig) {
				r.stop(r.start())
				r.removeModel()
				crashed, _ := r.survive(c)
				require.True(r.T, crashed)
				r.requireRemoved()
			})
		}
	}
}

func TestEveryFailedCallIsShownAndRetried(t *testing.T) {
	for _, kind := range []call{hold, readConfig, storeConfig, checkPassword, addPassword, ensureAgent, readAgent} {
		subtest(t, string(kind), func(r *rig) {
			r.failing(kind)
			r.start()
			r.Pass(10 * retry)
			r.requireStatus(state.StatusError, errDown.Error())
			r.repair()
			r.requireSettled()
			require.Equal(r.T, 1, r.starts())
		})
	}
	for _, kind := range []call{readModel, report} {
		subtest(t, string(kind), func(r *rig) {
			r.failing(kind)
			r.start()
			require.Zero(r.T, r.record().Report)
			r.repair()
			r.requireSettled()
		})
	}
}
