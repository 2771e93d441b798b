//go:build linux || darwin

// Command local is a host whose cloud is this machine. It runs the applications
// of a model file as processes or, with no file, a demo. The manual is
// docs/hosts.md. Build it under another name, since "local" is a shell builtin:
//
//	go build -o chandler ./examples/local
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/cli"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/storage/storagedir"
	"github.com/chandler-go/chandler/storage/tmpfs"
	"github.com/chandler-go/chandler/worker/backoff"
)

func main() {
	m := &machine{bind: netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	os.Exit(cli.Main(cli.Program{
		Name:    "local",
		BuiltAs: "chandler", // "local" is a shell builtin.
		Summary: "Runs a model's applications as processes on this machine.",
		Flags: func(set *flag.FlagSet) {
			set.Func("bind", "the IP `address` of exposed ports; 0.0.0.0 opens them to the network (default 127.0.0.1)", m.setBind)
		},
		Commands:   []cli.Command{{Name: "serve", Summary: "be one unit of the demo: answer HTTP on $PORT", Run: serve}},
		Demo:       m.demo,
		StartCloud: m.start,
		Agent:      agent,
		ListStorage: func(_ context.Context, dir string) ([]storage.Stored, error) {
			return storagedir.List(storageDir(dir))
		},
	}))
}

// machine is the cloud.
type machine struct {
	bind netip.Addr
}

func (m *machine) setBind(text string) (err error) {
	if m.bind, err = netip.ParseAddr(text); err != nil {
		return fmt.Errorf("must be an IP address with no port, such as %s", netip.IPv4Unspecified())
	}
	// An address that is not this machine's would fail every exposure.
	probe, err := net.Listen("tcp", netip.AddrPortFrom(m.bind, 0).String())
	if err != nil {
		return err
	}
	return probe.Close()
}

func (m *machine) start(_ context.Context, site host.Site) (host.Cloud, error) {
	// Nothing that stops this cloud from starting goes away by itself.
	registry, err := providers(site)
	if err != nil {
		return host.Cloud{}, backoff.Permanent(err)
	}
	broker, err := m.startBroker(site)
	if err != nil {
		return host.Cloud{}, backoff.Permanent(err)
	}
	return host.Cloud{Broker: broker, AgentBroker: broker, Providers: registry}, nil
}

// agent runs this program through the link that [offerSelf] makes.
func agent(site host.Site) (*host.Agent, error) {
	dir := brokerDir(site)
	return &host.Agent{
		Command: []string{filepath.Join(binDir(site), selfName), cli.AgentCommand},
		DataDir: dir, LogDir: filepath.Join(dir, "logs"),
	}, nil
}

// The broker deletes logs, so it gets no name that a user's files may have.
func brokerDir(site host.Site) string { return filepath.Join(site.Dir, "local-broker") }
func binDir(site host.Site) string    { return filepath.Join(brokerDir(site), "bin") }

func storageDir(dataDir string) string { return filepath.Join(dataDir, "storage") }

// providers are the same for every user. One that lacks the permissions or the
// platform says so in the status of each filesystem that asks for it.
func providers(site host.Site) (_ storage.Registry, err error) {
	dir, registry := storageDir(site.Dir), storage.Registry{}
	if registry[rootfs.Name], err = rootfs.New(rootfs.Config{Model: site.Model, Dir: dir}); err != nil {
		return nil, err
	}
	if registry[tmpfs.Name], err = tmpfs.New(tmpfs.Config{Model: site.Model, Dir: dir}); err != nil {
		return nil, err
	}
	if registry[loop.Name], err = loop.New(loop.Config{Model: site.Model, Dir: dir}); err != nil {
		return nil, err
	}
	return registry, nil
}

func (m *machine) startBroker(site host.Site) (*local.Broker, error) {
	if err := offerSelf(binDir(site)); err != nil {
		// The agent and the units that need it will say so in their status.
		site.Logger.Warn("units will not find "+selfName, "error", err)
	}
	return local.New(local.Config{Model: site.Model, Dir: brokerDir(site), DataDir: site.Dir, Bind: m.bind, Logger: site.Logger})
}
