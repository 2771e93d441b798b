package state_test

import (
	"fmt"

	"github.com/chandler-go/chandler/state"
)

func Example() {
	spec := state.Spec{
		Command: []string{"httpd", "-p", "$(PORT)"},
		Ports:   []state.Port{{Number: 8080}},
		Storage: map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: 64 * state.MiB}},
	}
	fmt.Println(spec.Validate())

	spec.Env = map[string]string{"PORT": "80"}
	fmt.Println(spec.Validate())
	// Output:
	// <nil>
	// env "PORT": must not be set, since the broker sets it
}

func ExampleSecret() {
	pull := state.Credentials{Username: "robot", Password: state.NewSecret("hunter2")}
	fmt.Printf("%+v\n", pull)
	fmt.Println(pull.Password.Reveal())
	// Output:
	// {Username:robot Password:[redacted]}
	// hunter2
}
