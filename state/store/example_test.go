package store_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func Example() {
	ctx := context.Background()
	st, err := store.New(store.Config{Model: state.Model{Name: "shop"}})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = st.Close() }()

	web, err := st.AddApplication(ctx, store.Application{
		Name:  "web",
		Spec:  &state.Spec{Command: []string{"httpd", "-p", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}},
		Scale: 1,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := st.Scale(ctx, web, 3); err != nil {
		log.Fatal(err)
	}
	fmt.Println(st.Scale(ctx, web, -1))

	// A host would now hand st.Units() to the units provisioner.
	status, _, err := st.Application(ctx, web)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.Workload.Scale, "units;", status.Summary.Message)
	// Output:
	// application "web": scale -1: must be from 0 to 10000
	// 3 units; waiting for the units provisioner
}
