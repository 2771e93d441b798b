package schedule_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/schedule"
)

// A job is usually a supervisor's child.
func ExampleNewJob() {
	supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	backUp := func(context.Context) error { return nil }

	job, err := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(time.Hour), Run: backUp})
	if err != nil {
		log.Fatal(err)
	}
	err = supervisor.Add(worker.Child{Name: "backup", Run: job.Run})

	fmt.Println(err, worker.Stop(supervisor))
	// Output: <nil> <nil>
}

func ExampleJob() {
	ran := make(chan struct{}, 1)
	job, err := schedule.NewJob(schedule.JobConfig{
		Times:      schedule.Daily(3, 30, time.UTC),
		RunAtStart: true,
		Timeout:    time.Hour,
		Run: func(context.Context) error {
			ran <- struct{}{}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	w := worker.Go(job.Run) // or, in a supervisor, worker.Child{Name: "backup", Run: job.Run}
	<-ran
	fmt.Println("next run at", job.Report().Job.NextRun.UTC().Format("15:04"))
	fmt.Println("stopped:", worker.Stop(w))
	// Output:
	// next run at 03:30
	// stopped: <nil>
}
