package units_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

func Example() {
	ctx := context.Background()
	records, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}
	provisioner, err := units.New(units.Config{State: records.Units(), Broker: brokertest.NewFake()})
	if err != nil {
		log.Fatal(err)
	}

	web, err := records.AddApplication(ctx, store.Application{Name: "web", Spec: &state.Spec{Image: "web:1"}, Scale: 2})
	if err != nil {
		log.Fatal(err)
	}
	if err := records.WaitLive(ctx, web, store.Units); err != nil {
		log.Fatal(err)
	}
	status, _, err := records.Application(ctx, web)
	if err != nil {
		log.Fatal(err)
	}
	for _, unit := range status.Workload.Report.Units {
		fmt.Println(unit.ID, unit.Status)
	}
	fmt.Println("stopped:", worker.Stop(provisioner))
	// Output:
	// web-0 running
	// web-1 running
	// stopped: <nil>
}
