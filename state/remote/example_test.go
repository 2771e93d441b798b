package remote_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	ctx, records := context.Background(), must(store.New(store.Config{}))

	// The controller. A real one checks the request's credentials first.
	authorize := func(*http.Request) (remote.Grant, error) {
		return remote.Grant{Store: records, Agent: "logins-agent", Kinds: []string{"logins"}}, nil
	}
	handler, err := remote.NewHandler(remote.HandlerConfig{Authorize: authorize})
	if err != nil {
		log.Fatal(err)
	}
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	// The agent.
	client := must(remote.NewClient(remote.ClientConfig{URLs: []string{server.URL}, HTTPClient: server.Client()}))
	defer func() { _ = client.Close() }()
	provisioner := must(provision.New(provision.Config[state.Credentials, []int]{
		Name: "logins", State: client.Resources[state.Credentials, []int]("logins"), Driver: driver{}, Idempotent: true,
	}))
	defer func() { _ = worker.Stop(provisioner) }()

	logins := must(store.Resources[state.Credentials, []int](records, "logins"))
	ref := must(logins.Put(ctx, store.Resource[state.Credentials]{Name: "web", Spec: state.Credentials{Username: "root"}}))
	fmt.Println(logins.WaitLive(ctx, ref))
	// Output: <nil>
}
