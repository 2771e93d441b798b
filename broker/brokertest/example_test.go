package brokertest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
)

// A call that fails after its effect leaves its caller unsure of the cloud.
func Example() {
	cloud := brokertest.NewFake()
	cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.FailAfter, Times: 1})
	start := cloud.Impose("web", brokertest.SlowStart)

	fmt.Println(cloud.EnsureWorkload(context.Background(), broker.Workload{
		Application: state.Ref{UID: state.NewUID(), Name: "web"},
		Generation:  1, Spec: state.Spec{Image: "web:1"}, Scale: 1,
	}))
	fmt.Println(cloud.Inspect("web").Status.Units[0].Status)
	start()
	fmt.Println(cloud.Inspect("web").Status.Units[0].Status)
	// Output:
	// injected fault in EnsureWorkload
	// allocating
	// running
}

func ExampleTestUnits() {
	startBroker := func(*testing.T) *brokertest.Fake { return brokertest.NewFake() }

	// This is a Test function.
	_ = func(t *testing.T) {
		brokertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
			return brokertest.UnitsHarness{
				Broker: startBroker(t),
				Spec:   state.Spec{Command: []string{"my-server", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}},
			}
		})
	}
}
