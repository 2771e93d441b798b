// Package workertest checks in a test that a worker keeps running, stops as it should,
// and leaves no goroutine behind:
//
//	workertest.NoLeaks(t)
//	w := worker.Go(serve)
//	workertest.CheckAlive(t, w)
//	workertest.CleanStop(t, w)
//
// The checks work the same inside and outside a testing/synctest bubble. Inside one,
// their waits take no real time. They report with Errorf, so a test goes on after a
// failure, and its deferred clean-up still runs.
package workertest
