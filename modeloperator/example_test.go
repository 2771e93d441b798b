package modeloperator_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, cloud := context.Background(), brokertest.NewFake()
	records, err := store.New(store.Config{})
	check(err)
	p, err := modeloperator.New(modeloperator.Config{
		State: records.ModelOperator(), Broker: cloud, Model: records.Model(), CACert: brokertest.CACert,
	})
	check(err)

	agentsPassword := func() state.Secret {
		check(records.WaitOperator(ctx))
		conf, err := agentconf.Parse([]byte(cloud.InspectAgent().Read.Data.Reveal()))
		check(err)
		return conf.Password()
	}
	logIn := func(password state.Secret) bool {
		accepted, err := records.ModelOperator().CheckPassword(ctx, password)
		check(err)
		return accepted
	}

	check(records.SetOperatorInfo(ctx, state.OperatorInfo{APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent:1", Version: "1.0.0"}))
	first := agentsPassword()
	fmt.Println("first:", logIn(first))

	check(records.RotateOperatorPassword(ctx))
	second := agentsPassword()
	fmt.Println("first:", logIn(first), "second:", logIn(second))
	check(worker.Stop(p))
	// Output:
	// first: true
	// first: false second: true
}

func ExampleNew() {
	ctx, cloud, caPEM := context.Background(), brokertest.NewFake(), brokertest.CACert
	records, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}

	provisioner, err := modeloperator.New(modeloperator.Config{
		State: records.ModelOperator(), Broker: cloud, Model: records.Model(), CACert: caPEM,
	})
	if err != nil {
		log.Fatal(err)
	}
	err = records.SetOperatorInfo(ctx, state.OperatorInfo{
		APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent:1", Version: "1.0.0",
	})

	fmt.Println(err, records.WaitOperator(ctx), worker.Stop(provisioner))
	// Output: <nil> <nil> <nil>
}
