package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/schedule"
)

func Example() {
	q := schedule.NewQueue[string](schedule.Config{Backoff: backoff.Policy{Min: time.Millisecond}})
	defer q.Close()
	q.Add("web")
	q.Add("db")
	q.Add("web") // Already queued.

	for _, outcome := range []error{errors.New("connection refused"), nil, nil} {
		key, err := q.Get(context.Background())
		if err != nil {
			return
		}
		fmt.Println(key, outcome)
		q.Done(key, outcome)
	}
	// Output:
	// web connection refused
	// db <nil>
	// web <nil>
}
