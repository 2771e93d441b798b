package storage_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/fault"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	st "github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker/backoff"
)

const settle = time.Minute

var errBusy = errors.New("the cloud is busy")

func TestFailureShowsItsCauseAndClearsAfter100Tries(t *testing.T) {
	for call, value := range map[st.Call]state.StatusValue{
		st.Validate: state.StatusPending, st.Create: state.StatusPending,
		st.Attach: state.StatusAttaching, st.Probe: state.StatusAttaching, st.Format: state.StatusAttaching, st.Mount: state.StatusAttaching,
		st.Unmount: state.StatusDetaching, st.Detach: state.StatusDetaching,
		st.Destroy: state.StatusError, st.Release: state.StatusError,
	} {
		for _, mode := range []st.Mode{st.FailBefore, st.Panic} {
			t.Run(fmt.Sprint(call, mode), func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					r.fake.Inject(st.Fault{Call: call, Mode: mode, Err: errBusy, Times: 100})
					ref := r.addAttached("data", backed)
					r.start()
					switch call {
					case st.Unmount, st.Detach:
						r.detach(ref, "0")
					case st.Destroy:
						r.remove(ref, state.Destroy)
					case st.Release:
						r.remove(ref, state.Keep)
					}
					r.shows(ref, value, errBusy.Error())
					reports := r.State.Calls(pt.Report)
					r.Pass(90 * pt.Retry)
					require.Equal(t, reports, r.State.Calls(pt.Report), "the status flickers")
					r.Pass(10 * pt.Retry)
					require.Equal(t, 101, r.fake.Calls(call))
					switch value {
					case state.StatusError:
						r.gone(ref)
					case state.StatusDetaching:
						r.settled(ref, state.StatusDetached)
					default:
						r.settled(ref, state.StatusAttached)
					}
					require.Empty(t, r.failing())
				})
			})
		}
	}
}

func TestRefusedCreateIsAnErrorWithNoRetry(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		r.fake.Inject(st.Fault{Call: st.Create, Err: errors.NotValidf("zone")})
		ref := r.add("data", request)
		r.Pass(time.Hour)
		r.shows(ref, state.StatusError, "zone not valid")
		require.Equal(t, 1, r.fake.Calls(st.Create))
	})
}

func TestRefusedCleanUpIsStillRetried(t *testing.T) {
	for call, how := range map[st.Call]state.Removal{st.Detach: state.Keep, st.Release: state.Keep, st.Destroy: state.Destroy} {
		runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
			r.fake.Inject(st.Fault{Call: call, Err: backoff.Permanent(errors.NotValidf("request")), Times: 3})
			ref := r.addAttached("data", request)
			r.remove(ref, how)
			r.Pass(3 * pt.Retry)
			r.gone(ref)
			require.Equal(t, 4, r.fake.Calls(call))
		})
	}
}

func TestDefaultDelaysAreSecondsCappedAtMinutes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Backoff = backoff.Policy{}
		r.fake.Inject(st.Fault{Call: st.Create})
		r.add("data", volume)
		r.start()
		r.Pass(time.Second)
		require.Equal(t, 1, r.fake.Calls(st.Create))
		r.Pass(time.Second)
		require.Equal(t, 2, r.fake.Calls(st.Create))
		r.Pass(time.Hour)
		before := r.fake.Calls(st.Create)
		r.Pass(100 * time.Minute)
		require.InDelta(t, 22.5, r.fake.Calls(st.Create)-before, 2.5, "one try in 4 to 5 minutes")
	})
}

func TestCrashBetweenACallAndItsRecordIsAdopted(t *testing.T) {
	for name, crash := range map[string]pt.StateFault{
		"create": {Call: recordStorage}, "format": {Call: recordStorage, Skip: 1}, "attach": {Call: recordAttachment},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				repair := r.State.Add(crash)
				ref := r.addAttached("data", backed)
				r.start()
				r.stop()
				require.Len(t, r.fake.Objects(), 1)
				require.Nil(t, r.item(ref).Attachments[0].Info)
				repair()
				r.start()
				r.settled(ref, state.StatusAttached)
				require.Len(t, r.fake.Objects(), 1)
				require.Equal(t, 1, r.object(ref).Formats)
			})
		})
	}
}

// requireEnded checks that the one item is destroyed, or can be found to import.
func (r *rig) requireEnded(ref state.Ref, how state.Removal) {
	r.T.Helper()
	r.gone(ref)
	objects := r.fake.Objects()
	if how == state.Destroy {
		require.Empty(r.T, objects)
		return
	}
	require.Len(r.T, objects, 1)
	require.True(r.T, objects[0].Released)
	require.Empty(r.T, objects[0].Attachments)
	require.Len(r.T, r.released(), 1)
	require.Equal(r.T, objects[0].ID, r.released()[0].Info.ProviderID)
}

func TestStorageThatWasMadeAndNeverRecordedIsNotLeaked(t *testing.T) {
	for _, how := range []state.Removal{state.Keep, state.Destroy} {
		runKinds(t, func(_ *testing.T, r *rig, request state.StorageRequest) {
			repair := r.State.Add(pt.StateFault{Call: recordStorage})
			ref := r.add("data", request)
			r.stop()
			repair()
			r.remove(ref, how)
			r.start()
			r.requireEnded(ref, how)
		})
	}
}

func TestCreateThatLandsAfterRemovalWasAskedForIsNotLeaked(t *testing.T) {
	for _, how := range []state.Removal{state.Keep, state.Destroy} {
		for _, crash := range []bool{false, true} {
			runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
				r.config.Settle = settle
				r.restart()
				r.Pass(time.Hour)
				r.fake.Inject(st.Fault{Call: st.Create, Mode: st.LandLate, Delay: settle / 2, Err: context.DeadlineExceeded})
				ref := r.add("data", request)
				r.remove(ref, how)
				if crash {
					r.restart()
				}
				require.Empty(t, r.fake.Objects())
				r.Pass(settle / 2)
				require.Equal(t, ref, r.fake.Objects()[0].Owner)
				r.Pass(settle / 2)
				r.requireEnded(ref, how)
			})
		}
	}
}

func TestCreateThatIgnoresItsTimeoutShowsAndIsWaitedFor(t *testing.T) {
	runKinds(t, func(_ *testing.T, r *rig, request state.StorageRequest) {
		repair := r.fake.Inject(st.Fault{Call: st.Create, Mode: st.Stall})
		defer repair()
		ref := r.add("data", request)
		r.Pass(2 * time.Minute)
		r.shows(ref, state.StatusPending, "ignoring its timeout")
		r.remove(ref, state.Destroy)
		r.Pass(time.Hour)
		r.item(ref)
		repair()
		r.Pass(pt.Retry)
		r.requireEnded(ref, state.Destroy)
	})
}

func TestLateFormatWipesNothing(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.config.Settle = settle
		r.fake.Inject(st.Fault{Call: st.Format, Mode: st.LandLate, Delay: settle / 2, Times: 1})
		r.start()
		ref := r.addAttached("data", backed)
		r.Pass(settle / 4)
		r.shows(ref, state.StatusAttaching, "")
		r.Pass(settle)
		r.settled(ref, state.StatusAttached)
	})
}

func TestLateDetachDoesNotUndoTheNextAttachment(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.config.Settle = settle
		r.start()
		app, data := r.addApp("web", 1, state.Keep)
		r.fake.Inject(st.Fault{Call: st.Detach, Mode: st.LandLate, Delay: settle / 2, Times: 1})
		r.scale(app, 0)
		r.scale(app, 1)
		r.Pass(settle / 2)
		r.shows(data[0], state.StatusDetaching, "")
		r.Pass(settle / 2)
		r.settled(data[0], state.StatusAttached)
	})
}

func TestRefusedAttachmentDoesNotStrandAnotherThatIsSettling(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Settle = settle
		r.start()
		ref := r.addAttached("data", filesystem)
		r.attach(ref, "1", "../out")
		r.fake.Inject(st.Fault{Call: st.Detach, Times: 1})
		r.detach(ref, "0")
		r.Pass(settle / 2)
		r.shows(ref, state.StatusError, "must be inside")
		r.Pass(settle)
		require.Len(t, r.item(ref).Attachments, 1)
		r.shows(ref, state.StatusError, "must be inside")
	})
}

// TestAnyOneFaultEndsAsACleanRunDoes takes storage through its life once for each
// call, each way for it to go wrong, and each of its first few uses.
func TestAnyOneFaultEndsAsACleanRunDoes(t *testing.T) {
	runLifecycle := func(t *testing.T, r *rig) {
		r.config.Settle = settle
		r.start()
		request := backed
		for _, how := range []state.Removal{state.Keep, state.Destroy} {
			ref := r.addAttached("data", request)
			r.Pass(10 * time.Minute)
			r.settled(ref, state.StatusAttached)
			if how == state.Keep {
				r.write(ref, "precious")
			}
			r.holds(ref, "precious")
			request.Import = r.object(ref).ID
			r.remove(ref, how)
			r.Pass(10 * time.Minute)
			r.requireEnded(ref, how)
		}
		require.Empty(t, r.failing())
	}
	var clean *rig
	run(t, func(t *testing.T, r *rig) {
		clean = r
		runLifecycle(t, r)
	})
	failEachUse := func(name string, callCount int, inject func(r *rig, skip int)) {
		require.Positive(t, callCount, name)
		for skip := range min(callCount, 3) {
			t.Run(fmt.Sprint(name, " ", skip), func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					inject(r, skip)
					runLifecycle(t, r)
				})
			})
		}
	}
	for _, mode := range []st.Mode{st.FailBefore, st.FailAfter, st.LandLate, st.Hang, st.Panic} {
		for _, call := range []st.Call{st.Validate, st.Create, st.Attach, st.Probe, st.Format, st.Mount, st.Unmount, st.Detach, st.Release, st.Destroy, st.List} {
			failEachUse(fmt.Sprint(call, "/", mode), clean.fake.Calls(call), func(r *rig, skip int) {
				r.fake.Inject(st.Fault{Call: call, Mode: mode, Delay: settle / 2, Skip: skip, Times: 1})
			})
		}
		if mode == st.LandLate {
			continue // A write to State is over when it returns.
		}
		for _, call := range []pt.StateCall{pt.Read, pt.Hold, recordStorage, holdAttachment, recordAttachment, liftAttachment, pt.Lift, pt.Report} {
			failEachUse(fmt.Sprint(call, "/", mode), clean.State.Calls(call), func(r *rig, skip int) {
				r.State.Add(pt.StateFault{Call: call, Mode: fault.Mode(mode), Skip: skip, Times: 1})
			})
		}
	}
}

func TestRefusedRecordWriteShowsAndIsRetried(t *testing.T) {
	for call, value := range map[pt.StateCall]state.StatusValue{recordStorage: state.StatusPending, recordAttachment: state.StatusAttaching} {
		runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
			repair := r.State.Add(pt.StateFault{Call: call, Err: errors.New("disk full")})
			ref := r.addAttached("data", request)
			r.Pass(time.Minute)
			r.shows(ref, value, "disk full")
			repair()
			r.Pass(pt.Retry)
			r.settled(ref, state.StatusAttached)
			require.Len(t, r.fake.Objects(), 1)
		})
	}
}

func TestOneOfTwoDeletesFailingLeavesOnlyThatOne(t *testing.T) {
	for _, batch := range []bool{false, true} {
		run(t, func(t *testing.T, r *rig) {
			if batch {
				r.config.Providers["fake"] = r.fake.BatchProvider()
			}
			r.start()
			app, data := r.addApp("web", 2, state.Destroy)
			r.Pass(time.Second)
			repair := r.fake.Inject(st.Fault{Call: st.Destroy, Storage: "web/data/0", Err: errBusy})
			r.Remove(app)
			r.Pass(time.Minute)
			r.gone(data[1])
			r.shows(data[0], state.StatusError, errBusy.Error())
			require.Len(t, r.fake.Objects(), 1)
			repair()
			r.Pass(2 * pt.Retry)
			r.RequireGone(app)
			require.Empty(t, r.fake.Objects())
		})
	}
}

func TestItemWithNoBackingFailsAloneAndCanBeRemoved(t *testing.T) {
	for _, how := range []state.Removal{state.Keep, state.Destroy} {
		runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
			lost, good := r.addAttached("lost", request), r.addAttached("good", request)
			r.Must(r.fake.Lose(r.object(lost).ID))
			r.fake.Reboot()
			r.restart()
			r.Pass(time.Minute)
			r.shows(lost, state.StatusError, "not found")
			r.settled(good, state.StatusAttached)
			require.Equal(t, 2, r.fake.Calls(st.Create))
			r.remove(lost, how)
			r.gone(lost)
			require.Len(t, r.fake.Objects(), 1)
		})
	}
}

func TestFailedReadIsNotARemoval(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		ref := r.addAttached("data", request)
		r.config.OnOrphan = func(orphan state.Ref) { t.Errorf("%s is no orphan", orphan) }
		writes := r.writes()
		repair := r.State.Add(pt.StateFault{Call: pt.Read})
		r.restart()
		r.Pass(time.Minute)
		require.NotEmpty(t, r.failing())
		repair()
		r.Pass(pt.Retry)
		r.settled(ref, state.StatusAttached)
		require.Equal(t, writes, r.writes())
	})
}

func TestStoppingShowsNoFailure(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		r.fake.Inject(st.Fault{Call: st.Attach, Mode: st.Hang})
		ref := r.addAttached("data", request)
		r.stop()
		require.Empty(t, r.item(ref).Status.Message)
	})
}

func TestNothingIsKeptOfStorageThatCameAndWent(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		const each = 200
		r.start()
		grown := pt.Leak(func() {
			app, _ := r.addApp("web", each, state.Destroy)
			r.Remove(app)
			r.RequireGone(app)
		})
		require.Less(t, grown, int64(each*32))
		require.Equal(t, pt.LeakRounds*each, r.fake.Calls(st.Destroy))
	})
}
