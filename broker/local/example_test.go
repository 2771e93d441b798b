//go:build linux || darwin

package local_test

import (
	"context"
	"fmt"
	"os"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "chandler"))
	defer func() { _ = os.RemoveAll(dir) }()

	st := must(store.New(store.Config{}))
	machine := must(local.New(local.Config{Model: st.Model(), Dir: dir}))
	provisioner := must(units.New(units.Config{State: st.Units(), Broker: machine}))

	app := must(st.AddApplication(ctx, store.Application{Name: "idle", Scale: 2, Spec: &state.Spec{Command: []string{"sleep", "1000"}}}))
	fmt.Println(st.WaitLive(ctx, app, store.Units))
	for _, unit := range must(st.Applications(ctx))[0].Workload.Report.Units {
		fmt.Println(unit.ID, unit.Status)
	}
	fmt.Println(worker.Stop(provisioner), worker.Stop(machine))
	// Output:
	// <nil>
	// idle-0 running
	// idle-1 running
	// <nil> <nil>
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
