package broker_test

import (
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// A broker validates what it is given before it writes anything.
func Example() {
	want := broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: "web"}, Spec: state.Spec{Image: "web:1"}, Scale: 3}
	fmt.Println(want.Validate())

	want.Application.Name = "../web"
	fmt.Println(errors.Is(want.Validate(), errors.NotValid))
	// Output:
	// <nil>
	// true
}
