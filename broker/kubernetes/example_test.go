package kubernetes_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// A host that runs in the cluster deploys one application. A real one keeps its
// State in a file, since the model's UUIDs say which objects are its own.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	config, err := rest.InClusterConfig()
	check(err)
	st, err := store.New(store.Config{Model: state.Model{Name: "shop"}})
	check(err)
	cluster, err := kubernetes.New(kubernetes.Config{Rest: config, Model: st.Model()})
	check(err)
	provisioner, err := units.New(units.Config{State: st.Units(), Broker: cluster})
	check(err)

	app, err := st.AddApplication(ctx, store.Application{Name: "web", Scale: 2, Spec: &state.Spec{Image: "nginx", Ports: []state.Port{{Number: 80}}}})
	check(err)
	check(st.WaitLive(ctx, app, store.Units))

	// The pods run on.
	check(worker.Stop(provisioner))
	check(worker.Stop(cluster))
}

// A broker starts without its cluster, and watches nothing until it is asked to.
func ExampleNew() {
	cluster, err := kubernetes.New(kubernetes.Config{
		Rest:  &rest.Config{Host: "https://cluster.example"},
		Model: state.Model{Name: "shop", UUID: state.NewUID(), ControllerUUID: state.NewUID()},
		QPS:   50,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cluster.Report().State, len(cluster.Report().Children))
	fmt.Println(worker.Stop(cluster))
	// Output:
	// running 0
	// <nil>
}

// Provisioners that are started with New run side by side. Run blocks.
func Example_withStorage() {
	run := func(ctx context.Context, restConfig *rest.Config, st *store.Store) error {
		cluster, err := kubernetes.New(kubernetes.Config{Rest: restConfig, Model: st.Model()})
		if err != nil {
			return err
		}
		defer func() { _ = worker.Stop(cluster) }()

		disks, err := storage.New(storage.Config{State: st.Storage(), Providers: cluster.Providers()})
		if err != nil {
			return err
		}
		defer func() { _ = worker.Stop(disks) }()

		return units.Run(ctx, units.Config{State: st.Units(), Broker: cluster}) // until ctx ends
	}

	st, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(run(context.Background(), config, st))
}
