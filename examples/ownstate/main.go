//go:build linux || darwin

// Command ownstate runs the firewall provisioner alone, over a State of the host's
// own that can only be polled. It puts two copies of a command behind one port:
//
//	go run ./examples/ownstate python3 -m http.server --bind 127.0.0.1 '$(PORT)'
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: ownstate COMMAND...")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, command []string) (err error) {
	dir, err := os.MkdirTemp("", "ownstate")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	machine, err := local.New(local.Config{Model: state.Model{Name: "own", UUID: state.NewUID(), ControllerUUID: state.NewUID()}, Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, worker.Stop(machine)) }()

	records := newTable(time.Second)
	if _, err := deploy(ctx, records, machine.EnsureWorkload, command); err != nil {
		return err
	}
	log.Print("open http://127.0.0.1:8080/; Ctrl-C stops")
	return firewall.Run(ctx, firewall.Config{State: records, Broker: machine})
}

// deploy starts the workload by the host's own means, and records its exposure.
func deploy(ctx context.Context, records *table, start func(context.Context, broker.Workload) error, command []string) (state.Ref, error) {
	web, err := records.add(ctx, "web")
	if err != nil {
		return web, err
	}
	spec := state.Spec{Command: command, Ports: []state.Port{{Number: 8080}}}
	if err := start(ctx, broker.Workload{Application: web, Generation: 1, Scale: 2, Spec: spec}); err != nil {
		return web, err
	}
	return web, records.setExposure(web, &state.Exposure{})
}
