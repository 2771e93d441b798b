package provision_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/fault"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/workertest"
)

// runWithDefaults is run with the defaults of Idempotent and Settle.
func runWithDefaults(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	run(t, func(t *testing.T, r *rig) {
		r.config.Idempotent, r.config.Settle = false, 0
		test(t, r)
	})
}

// failOnce returns an Ensure hook that calls fail the first time, and then succeeds.
func failOnce(fail func() error) func(*pass) error {
	hasFailed := false
	return func(*pass) error {
		if hasFailed {
			return nil
		}
		hasFailed = true
		return fail()
	}
}

func returnEOF() error { return io.EOF }

func TestRetryOfAFirstEnsureWaitsForSettleAndKeepsItsCause(t *testing.T) {
	for cause, fail := range map[string]func() error{"EOF": returnEOF, "panic: nil map": func() error { panic("nil map") }} {
		t.Run(cause, func(t *testing.T) {
			runWithDefaults(t, func(t *testing.T, r *rig) {
				r.ensure = failOnce(fail)
				p := r.start()
				web := r.put("web", "v1")
				r.Pass(10 * time.Second)
				r.put("web", "v2")
				r.Pass(50*time.Second - 1)
				r.called("ensure web")
				expected := cause + "; the call may still take effect, so the retry waits 1m0s"
				statuses, err := r.table.List(t.Context())
				require.NoError(t, err)
				r.RequireStatus(statuses[0].Status, state.StatusError, expected)
				require.Equal(t, expected, p.Report().Work.Failures[0].Error)
				r.Pass(1)
				r.called("ensure web")
				r.shows(web, state.StatusActive, "", "")
			})
		})
	}
}

func TestRetryDoesNotWaitForSettleWhenItCannotDuplicate(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"Idempotent": func(r *rig) { r.config.Idempotent, r.ensure = true, failOnce(returnEOF) },
		"known outcome": func(r *rig) {
			r.ensure = failOnce(func() error { return errors.NotYetAvailablef("zone") })
		},
		"failed read": func(r *rig) { r.config.MarksWrites, r.ensure = true, failOnce(returnEOF) },
		"lost reply of the hold": func(r *rig) {
			r.State.Add(pt.StateFault{Call: pt.Hold, Mode: fault.After, Times: 1})
		},
		"State without holds": func(r *rig) { r.config.State = withoutHolds{r} },
	} {
		t.Run(name, func(t *testing.T) {
			runWithDefaults(t, func(_ *testing.T, r *rig) {
				prepare(r)
				r.start()
				web := r.put("web", "v1")
				r.Pass(pt.Retry)
				r.shows(web, state.StatusActive, "", r.record(web).Report.Observed)
			})
		})
	}
}

func TestFailuresAfterTheFirstSuccessAreRetriedWithBackoff(t *testing.T) {
	runWithDefaults(t, func(t *testing.T, r *rig) {
		p := r.start()
		web := r.put("web", "v1")
		workertest.CleanStop(t, p)
		r.ensure = func(*pass) error { return io.EOF }
		r.start()
		r.Pass(2 * pt.Retry)
		r.called("ensure web", "ensure web", "ensure web", "ensure web")
		require.Equal(t, "EOF", r.record(web).Report.Status.Message)
	})
}

func TestRestartWaitsForACreateThatMayBeInFlight(t *testing.T) {
	for name, hasHolds := range map[string]bool{"with holds": true, "without holds": false} {
		t.Run(name, func(t *testing.T) {
			runWithDefaults(t, func(t *testing.T, r *rig) {
				if !hasHolds {
					r.config.State = withoutHolds{r}
				}
				release := make(chan struct{})
				r.ensure = func(*pass) error { <-release; return context.Canceled }
				p := r.start()
				web := r.put("web", "v1")
				p.Kill()
				close(release)
				require.NoError(t, p.Wait())
				r.called("ensure web")

				r.ensure = nil
				r.start()
				r.shows(r.put("new", "v1"), state.StatusActive, "", "v1")
				r.Pass(time.Minute - 1)
				r.called("ensure new")
				r.shows(web, state.StatusWaiting, map[bool]string{true: "may still take effect", false: "creating"}[hasHolds], "")
				r.Pass(1)
				r.shows(web, state.StatusActive, "", "v1")
			})
		})
	}
}

func TestRestartKeepsTheStatusOfARecordThatNeverSucceeded(t *testing.T) {
	runWithDefaults(t, func(t *testing.T, r *rig) {
		r.ensure = func(*pass) error { return errors.NotValidf("name") }
		p := r.start()
		r.put("web", "v1")
		workertest.CleanStop(t, p)
		writeCount := r.Writes()
		r.start()
		r.Pass(time.Hour)
		r.called("ensure web", "ensure web")
		require.Equal(t, writeCount, r.Writes())
	})
}

func TestRemovalSettlesAfterAnEnsureThatMayHaveCreated(t *testing.T) {
	for name, status := range map[string]state.Status{"active": {Value: state.StatusActive}, "waiting": state.Waiting("booting")} {
		t.Run(name, func(t *testing.T) {
			runWithDefaults(t, func(_ *testing.T, r *rig) {
				r.ensure = func(p *pass) error { p.Status = status; return nil }
				r.start()
				web := r.put("web", "v1")
				r.Pass(time.Second)
				r.remove(web)
				r.Pass(59*time.Second - 1)
				r.called("ensure web", "delete web")
				r.Pass(1)
				r.called("delete web")
				r.gone(web)
			})
		})
	}
}

func TestRemovalDoesNotSettleAfterAnUpdate(t *testing.T) {
	runWithDefaults(t, func(_ *testing.T, r *rig) {
		r.start()
		web := r.put("web", "v1")
		r.Pass(time.Minute)
		r.remove(r.put("web", "v2"))
		r.gone(web)
	})
}

func TestRemovalDoesNotWaitBehindTheDelayOfAFailedEnsure(t *testing.T) {
	for name, failure := range map[string]error{"Settle": io.EOF, "backoff.After": backoff.After(io.EOF, time.Hour)} {
		t.Run(name, func(t *testing.T) {
			runWithDefaults(t, func(_ *testing.T, r *rig) {
				r.ensure = func(*pass) error { return failure }
				r.start()
				web := r.put("web", "v1")
				r.remove(web)
				r.called("ensure web", "delete web")
				r.Pass(time.Minute)
				r.gone(web)
			})
		})
	}
}

func TestEditsNeitherShortenNorExtendTheDriversDelay(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.ensure = failOnce(func() error { return backoff.After(io.EOF, time.Hour) })
		r.start()
		web := r.put("web", "v1")
		r.Pass(30 * time.Minute)
		r.put("web", "v2")
		r.Pass(30*time.Minute - 1)
		r.called("ensure web")
		r.shows(web, state.StatusError, "EOF", "")
		r.Pass(1)
		r.shows(web, state.StatusActive, "", "")
	})
}

func TestCreateIsRefusedWhileAnEarlierCreateMayBeInvisible(t *testing.T) {
	for name, c := range map[string]struct {
		result             error
		restart, isRefusal bool
	}{
		"success":         {},
		"unknown outcome": {result: io.EOF},
		"restart":         {restart: true},
		"refusal":         {result: errors.NotValidf("size"), isRefusal: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.config.Settle = time.Minute
				var createTimes []time.Time
				r.ensure = func(p *pass) error {
					return p.Create(func() error { createTimes = append(createTimes, time.Now()); return c.result })
				}
				p := r.start()
				web := r.put("web", "v1")
				if c.restart {
					workertest.CleanStop(t, p)
					r.start()
				}
				expectedDelay := time.Duration(0)
				if r.put("web", "v2"); !c.isRefusal {
					r.shows(web, state.StatusWaiting, "an earlier create may still take effect", "")
					expectedDelay = time.Minute
				}
				r.Pass(time.Minute)
				require.Len(t, createTimes, 2)
				require.Equal(t, expectedDelay, createTimes[1].Sub(createTimes[0]))
			})
		})
	}
}

func TestCreateIsRefusedAfterASearchThatBeganDuringTheDelay(t *testing.T) {
	runWithDefaults(t, func(t *testing.T, r *rig) {
		r.start()
		r.put("web", "v1")
		r.Pass(59 * time.Second)
		results := make(chan error, 1)
		r.ensure = func(p *pass) error {
			time.Sleep(2 * time.Second) // This is the search.
			results <- p.Create(func() error { return nil })
			return nil
		}
		r.put("web", "v2")
		require.ErrorIs(t, <-results, errors.NotYetAvailable)
		require.NoError(t, <-results)
	})
}

func TestOneEnsureCreatesSeveralObjectsUntilAnOutcomeIsUnknown(t *testing.T) {
	runWithDefaults(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error {
			assert.NoError(t, p.Create(func() error { return nil }))
			assert.ErrorIs(t, p.Create(returnEOF), io.EOF)
			return p.Create(func() error { return nil })
		}
		r.start()
		r.shows(r.put("web", "v1"), state.StatusWaiting, "an earlier create", "")
	})
}
