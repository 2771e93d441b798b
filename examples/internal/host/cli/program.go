// Package cli is the command line that the reference hosts share: flags, subcommands,
// signals and exit statuses. A [Program] adds the cloud. The manual is docs/hosts.md.
//
// If a default port is taken, a host uses a free one. A port that a flag gives is never
// changed, so a taken -listen or -login ends the host. Without -wait, status exits with 0
// whatever it prints. With -wait, it gives a host that is starting 5 seconds to answer.
// The command logs writes control characters as escapes.
package cli

import (
	"context"
	"flag"
	"net/netip"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/storage"
)

// Program is what differs between the reference hosts.
type Program struct {
	// Name goes in the default data directory.
	Name string
	// BuiltAs is what messages call the program under "go run". Otherwise they use the
	// name that it was run by. Default: Name.
	BuiltAs string
	// Summary opens the help text.
	Summary string
	// Flags declares the program's own flags. It may be nil.
	Flags func(*flag.FlagSet)
	// CheckFlags refuses flags that do not go together, before anything is touched.
	// It may be nil.
	CheckFlags func(LoginFlags) error
	// ListWarnings compares the program's own flags with the model file, which may be invalid.
	// Each result is printed to standard error. It may be nil.
	ListWarnings func(modelPath string) []string
	// Commands run in place of the host when the first argument names one.
	Commands []Command

	// Demo returns the model to run when there is no -model. It is called again if
	// that model cannot be exposed, so that it can choose another port. If it is
	// nil, -model is required.
	Demo func() ([]byte, error)
	// Sample is the path of a model to suggest when -model is required.
	Sample string

	// Locate says which cloud the flags choose, without contacting it. It is called
	// once, before Agent and StartCloud. If it is nil, the cloud is this machine.
	Locate func() (datadir.Location, error)
	// LocationFlags declares the flags that Locate reads. Commands that look for a
	// running host take them too. It may be nil.
	LocationFlags func(*flag.FlagSet)

	// Database is for -state. If it is nil, the cloud is one that no other machine
	// could take over, and -state is refused.
	Database *datadir.Database

	// StartCloud connects to the cloud. It is tried again after an error, unless
	// that is backoff.Permanent, which ends the host.
	StartCloud func(context.Context, host.Site) (host.Cloud, error)

	// ListStorage returns the storage of every model at the location, for a data directory
	// that has no state file. It changes nothing. If it is nil, there is none.
	ListStorage func(ctx context.Context, dir string) ([]storage.Stored, error)

	// Agent says how the cloud runs the model's agent. It is called once, before
	// StartCloud. If it is nil, or returns nil, the model has no operator.
	Agent func(host.Site) (*host.Agent, error)
}

// LoginFlags are -login and -advertise. Each is zero if it was not given.
type LoginFlags struct {
	Listen    netip.AddrPort
	Advertise []string
}

// newDirectoryConfig returns the configuration of the data directory that the flags choose.
func (p Program) newDirectoryConfig(o options) datadir.Config {
	return datadir.Config{
		HostName: p.Name, CommandName: p.getCommandName(),
		ModelPath: o.model, Path: o.data, DatabaseURL: o.state, Repin: o.repin, Keys: o.keys,
		Locate: p.Locate, Demo: p.Demo, Database: p.Database, ListStorage: p.ListStorage,
	}
}
