package firewall_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cloud := brokertest.NewFake()
	records, err := store.New(store.Config{})
	check(err)
	go func() { check(units.Run(ctx, units.Config{State: records.Units(), Broker: cloud})) }()
	go func() { check(firewall.Run(ctx, firewall.Config{State: records.Firewall(), Broker: cloud})) }()

	web, err := records.AddApplication(ctx, store.Application{
		Name: "web", Scale: 1,
		Spec:     &state.Spec{Image: "web:1", Ports: []state.Port{{Number: 8080}}},
		Exposure: &state.Exposure{Hostname: "shop.example.com", TLSSecret: "shop-tls"},
	})
	check(err)
	show := func() {
		check(records.WaitLive(ctx, web, store.Firewall))
		status, _, err := records.Application(ctx, web)
		check(err)
		fmt.Println(status.Firewall.Report.Endpoints)
	}
	show()
	check(records.Unexpose(ctx, web))
	show()
	// Output:
	// [https://shop.example.com/]
	// []
}

func ExampleNew() {
	ctx, cloud := context.Background(), brokertest.NewFake()
	records, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}
	web, err := records.AddApplication(ctx, store.Application{Name: "web"})
	if err != nil {
		log.Fatal(err)
	}

	provisioner, err := firewall.New(firewall.Config{State: records.Firewall(), Broker: cloud})
	if err != nil {
		log.Fatal(err)
	}
	err = records.Expose(ctx, web, state.Exposure{
		Ports:   []state.ExposedPort{{Number: 443, Target: 8443}},
		Sources: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})

	fmt.Println(err, worker.Stop(provisioner))
	// Output: <nil> <nil>
}
