// Command controller keeps many models, on state files or on PostgreSQL, and serves their
// machines' agents over TLS. See docs/controller.md for a session with curl.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/remote/enroll"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

var (
	directory = flag.String("dir", "controller-data", "the `directory` of ca.pem, admin.sock and the state files")
	postgres  = flag.String("postgres", "", "keep the models in the database at this `URL`")
	keyFile   = flag.String("key-file", "", "encrypt the models with the keys in this `file`")
	listen    = flag.String("listen", "127.0.0.1:17070", "serve agents on this `address`")
	advertise = flag.String("advertise", "", "the replicas' `addresses` for agents, separated by commas (default: -listen)")
	keepAlive = flag.Duration("keepalive", 0, "the `interval` between an agent's keep-alives (default 5s)")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	c := enroll.Controller{Addresses: strings.Split(cmp.Or(*advertise, *listen), ",")}
	var defaults store.Config
	if *keyFile != "" {
		if defaults.Keys, err = store.ReadKeyFile(*keyFile); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(*directory, 0o700); err != nil {
		return err
	}
	if c.Authority, err = agenttls.OpenAuthority(filepath.Join(*directory, "ca.pem")); err != nil {
		return err
	}
	if *postgres != "" {
		c.Models, err = pgstore.Connect(ctx, *postgres, pgstore.DatabaseConfig{Store: defaults})
	} else {
		c.Models, err = boltstore.OpenDirectory(filepath.Join(*directory, "models"), defaults)
	}
	if err != nil {
		return err
	}
	// A model's own provisioners would run in lead. This controller leaves all the work to agents.
	lead := func(ctx context.Context, _ *store.Store) error { <-ctx.Done(); return nil }
	group := worker.NewGroup(nil)
	return errors.Join(
		group.Add("agents", worker.Go(func(ctx context.Context) error {
			return c.Serve(ctx, *listen, remote.HandlerConfig{KeepAlive: *keepAlive})
		})),
		group.Add("models", worker.Go(func(ctx context.Context) error { return c.Models.LeadModels(ctx, lead) })),
		group.Add("admin", worker.Go(func(ctx context.Context) error { return serveAdmin(ctx, c, filepath.Join(*directory, "admin.sock")) })),
		worker.Run(ctx, group), c.Models.Close())
}
