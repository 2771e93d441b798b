// Command agent provisions its own machine's storage for the controller in the directory above.
// It logs in with the agent.conf that the controller has issued, and exits if a later process
// uses the same one.
//
//	go run ./examples/controller/agent agent.conf
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state/remote/enroll"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/worker"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: agent AGENT.CONF")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, confPath string) error {
	conf, err := agentconf.Read(confPath)
	if err != nil {
		return err
	}
	agent, err := enroll.NewAgent(conf)
	if err != nil {
		return err
	}
	provider, err := rootfs.New(rootfs.Config{Model: agent.Model, Dir: filepath.Join(conf.DataDir, "storage")})
	if err != nil {
		return err
	}
	provisioner, err := storage.New(storage.Config{State: agent.Storage(), Scope: agent.Scope, Providers: storage.Registry{"rootfs": provider}})
	if err != nil {
		return err
	}
	group := worker.NewGroup(nil)
	return errors.Join(group.Add("client", agent), group.Add("storage", provisioner), worker.Run(ctx, group))
}
