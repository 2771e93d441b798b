package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func Example() {
	// A host would run: SELECT name, revision FROM applications.
	revisions := func(context.Context) (map[string]int, error) {
		return map[string]int{"web": 1}, nil
	}
	deployed := make(chan string, 1)

	loop, err := reconcile.New(reconcile.Config[string]{
		Watches: []reconcile.Watch[string]{
			reconcile.Poll(reconcile.PollConfig[string, int]{List: revisions, Interval: time.Second}),
		},
		Reconcile: func(_ context.Context, name string) (reconcile.Result, error) {
			deployed <- name
			return reconcile.Result{}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("deployed", <-deployed)
	fmt.Println("stopped:", worker.Stop(loop))
	// Output:
	// deployed web
	// stopped: <nil>
}
