// Command tenants is a control plane. It gives each tenant a PostgreSQL role and database, a
// Redis user and a DNS name. Its records are in the same PostgreSQL, so any number of replicas
// can serve, and every other command is one more replica:
//
//	export POSTGRES_URL=postgres://SUPERUSER@127.0.0.1/DATABASE REDIS_URL=redis://127.0.0.1 ZONE_DIRECTORY=DIR
//	go run ./examples/tenants serve &
//	go run ./examples/tenants add acme
//
// The other commands are adopt, rotate, retain, pause, resume and remove with a name, and list and
// plan. This file has all the code that is not about tenants.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Stdout, append(os.Args[1:], "", "")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, output io.Writer, args []string) (err error) {
	st, err := pgstore.Open(ctx, os.Getenv("POSTGRES_URL"), store.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	servers, disconnect, err := connectServers(ctx, os.Getenv("POSTGRES_URL"), os.Getenv("REDIS_URL"), os.Getenv("ZONE_DIRECTORY"))
	if err != nil {
		return err
	}
	defer disconnect()
	plane, err := newPlane(st, servers)
	if err != nil {
		return err
	}
	if args[0] != "serve" {
		return plane.runCommand(ctx, output, args[0], args[1])
	}
	return worker.Run(ctx, st.LeadWorkers(worker.SupervisorConfig{}, func(term *store.Store) []worker.Child {
		plane, _ := newPlane(term, servers) // It succeeded for the same kinds above.
		return plane.listWorkers()
	}))
}
