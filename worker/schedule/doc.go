// Package schedule runs work at set times, or from a queue with retries. A [Job] calls
// a function on a schedule, as cron does. This one backs up every hour, under a
// supervisor:
//
//	job, err := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(time.Hour), Run: backUp})
//	if err != nil {
//		log.Fatal(err)
//	}
//	err = supervisor.Add(worker.Child{Name: "backup", Run: job.Run})
//
// A [Queue] is a work queue of keys, like client-go's, for a program that runs its own
// consumers. Package reconcile has a loop that runs them for you.
package schedule
