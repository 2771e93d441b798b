package provision_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

func TestRememberedValueIsOneRecordsAndLastsUntilCleanUp(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.config.Driver = planner{r, func(p *pass) (provision.Action, error) {
			if p.Spec == "down" {
				return provision.Delete, nil
			}
			return provision.Ensure, nil
		}}
		r.ensure = func(p *pass) error {
			remembers, passes := p.Remembers(), provision.Remember[int](p)
			*passes++
			if p.Observed = fmt.Sprint(remembers, *passes); p.Spec == "fail" {
				return io.EOF
			}
			return nil
		}
		r.start()
		web := r.put("web", "fail")
		r.put("web", "up")
		r.shows(web, state.StatusActive, "", "true 2")
		r.shows(r.put("db", "up"), state.StatusActive, "", "false 1")
		r.put("web", "down")
		r.put("web", "up")
		r.shows(web, state.StatusActive, "", "false 1")
	})
}

func TestShortestRequeueCountsAndAPassWithNoNewsWritesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error {
			for _, d := range []time.Duration{time.Hour, time.Minute, 0, -1, 2 * time.Minute} {
				p.RequeueAfter(d)
			}
			return nil
		}
		r.start()
		r.put("web", "v1")
		writes := r.Writes()
		r.Pass(time.Minute - 1)
		r.called("ensure web")
		r.Pass(1)
		r.called("ensure web")
		require.Equal(t, writes, r.Writes())
	})
}

func TestChangesDuringACooldownShareThePassAfterIt(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.ensure = func(p *pass) error {
			p.Observed = p.Spec
			p.Cooldown(time.Second)
			return nil
		}
		r.start()
		web := r.put("web", "v1")
		r.put("web", "v2")
		r.put("web", "v3")
		r.Pass(time.Second - 1)
		r.called("ensure web")
		r.Pass(time.Minute)
		r.called("ensure web")
		r.shows(web, state.StatusActive, "", "v3")
	})
}

func TestAgainWaitsForTheCooldown(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var callTimes []time.Time
		r.ensure = func(p *pass) error {
			if callTimes = append(callTimes, time.Now()); len(callTimes) == 1 {
				p.Cooldown(time.Second)
				p.Again()
			}
			return nil
		}
		r.start()
		r.put("web", "v1")
		r.Pass(time.Minute)
		require.Len(t, callTimes, 2)
		assert.Equal(t, time.Second, callTimes[1].Sub(callTimes[0]))
	})
}

func TestAgainMakesAnotherPassWithoutReportingTheStatus(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		steps := 0
		r.ensure = func(p *pass) error {
			assert.Empty(t, p.Report.Status)
			if steps++; steps < 3 {
				p.Again()
			}
			p.Observed = fmt.Sprint(steps)
			return nil
		}
		r.start()
		r.shows(r.put("web", "v1"), state.StatusActive, "", "3")
	})
}

func TestAgainWithoutEndIsAFailure(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.ensure = func(p *pass) error { p.Again(); return nil }
		r.start()
		r.shows(r.put("web", "v1"), state.StatusError, "did not converge", "")
	})
}

func TestSaveShowsProgress(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error {
			p.Status, p.Observed = state.Waiting("copying"), "half"
			err := p.Save(t.Context())
			time.Sleep(time.Second)
			p.Status, p.Observed = state.Status{Value: state.StatusActive}, "all"
			return err
		}
		r.start()
		web := r.put("web", "v1")
		r.shows(web, state.StatusWaiting, "copying", "half")
		r.Pass(time.Second)
		r.shows(web, state.StatusActive, "", "all")
	})
}

func TestOnlyAMarkedWriteSettlesAndOnlyItsPart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.MarksWrites, r.config.Settle = true, time.Minute
		r.ensure = func(p *pass) error {
			if p.Spec == "read" {
				return io.EOF
			}
			assert.Zero(t, p.Settling())
			assert.ErrorIs(t, p.WritePart("a", func() error { return io.EOF }), io.EOF)
			p.Observed = fmt.Sprint(p.Settling(), p.PartSettling("a"), p.PartSettling("b"))
			return nil
		}
		r.start()
		r.put("web", "read")
		r.shows(r.put("web", "write"), state.StatusActive, "", "1m0s 1m0s 0s")
	})
}
