package cli

import (
	"context"
	"flag"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state"
)

// This file has the commands that act on a data directory or a database.

// newBackupCommand returns a command that takes a State and the path of a backup.
func (p Program) newBackupCommand(name, summary string, run func(datadir.Config, context.Context, string) error) Command {
	var (
		o    options
		path string
	)
	usage := "[-model FILE | -data DIR] BACKUP"
	if p.Database != nil {
		usage = "[-state URL] " + usage
	}
	return Command{
		Name: name, Usage: usage, Summary: summary,
		Flags: func(set *flag.FlagSet) {
			p.addHostFlags(set, &o)
			p.addStateFlag(set, &o)
			addKeyFileFlag(set, &o)
		},
		Args: func(args []string) error {
			switch {
			case len(args) != 1 || args[0] == "":
				return errors.New("takes the backup's path, or -, after the flags")
			case p.Demo == nil && o.model == "" && o.data == "" && o.state == "":
				return errors.New("give -model, -data or -state")
			}
			path = args[0]
			return p.checkState(o)
		},
		Run: func(ctx context.Context) error { return run(p.newDirectoryConfig(o), ctx, path) },
	}
}

func (p Program) newRecoverCommand() Command {
	var (
		o    options
		uuid state.UID
	)
	return Command{
		Name: "recover", Usage: "-model FILE [-data DIR] [UUID]",
		Summary: "replace a lost state file with one that can import the storage of the model with this UUID",
		Flags: func(set *flag.FlagSet) {
			p.addHostFlags(set, &o)
			addKeyFileFlag(set, &o)
		},
		Args: func(args []string) error {
			switch {
			case len(args) > 1:
				return errors.New("takes one UUID, after the flags")
			case o.model == "":
				return errors.New("-model is required")
			case len(args) == 1:
				uuid = state.UID(args[0])
			}
			return nil
		},
		Run: func(ctx context.Context) error { return p.newDirectoryConfig(o).Recover(ctx, uuid) },
	}
}

func (p Program) newAcceptRollbackCommand() Command {
	var o options
	return Command{
		Name: datadir.AcceptRollbackCommand, Usage: "[-state URL] " + hostUsage,
		Summary: "resume provisioning and logins after the database has lost commits",
		Flags: func(set *flag.FlagSet) {
			p.addHostFlags(set, &o)
			p.addStateFlag(set, &o)
			addKeyFileFlag(set, &o)
		},
		Run: func(ctx context.Context) error {
			output, err := p.newDirectoryConfig(o).AcceptRollback(ctx)
			fmt.Print(string(output))
			return err
		},
	}
}
