package cli

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
)

// Command is a subcommand.
type Command struct {
	// Usage is what follows the name in the help text.
	Name, Usage, Summary string
	// Flags declares the command's flags. It may be nil.
	Flags func(*flag.FlagSet)
	// FlagsAnywhere lets flags come after the arguments too.
	FlagsAnywhere bool
	// Args takes the arguments after the flags. If it is nil, there must be none.
	Args func([]string) error
	// Run's context ends at Ctrl-C or SIGTERM.
	Run func(context.Context) error
}

func (p Program) listCommands() []Command {
	own := p.listOperatingCommands()
	if p.Agent != nil {
		own = append(append(own, p.listAgentCommands()...), newAgentCommand())
	}
	if p.ListStorage != nil {
		own = append(own, p.newRecoverCommand())
	}
	own = append(own,
		p.newBackupCommand("backup", "write the model's State to a file, also while its host runs", datadir.Config.WriteBackup),
		p.newBackupCommand("restore", "make a State from a backup; it never replaces a model", datadir.Config.Restore),
	)
	if p.Database != nil {
		own = append(own, p.newAcceptRollbackCommand())
	}
	return slices.Concat(own, p.Commands)
}

func (c Command) formatSynopsis() string { return strings.TrimSpace(c.Name + " " + c.Usage) }

// parse returns the arguments that are not flags. All after "--" are.
func (c Command) parse(set *flag.FlagSet, args []string) (positional []string, _ error) {
	for {
		if err := set.Parse(args); err != nil {
			return nil, err
		}
		consumed := len(args) - set.NArg()
		if !c.FlagsAnywhere || set.NArg() == 0 || consumed > 0 && args[consumed-1] == "--" {
			return append(positional, set.Args()...), nil
		}
		positional, args = append(positional, set.Arg(0)), set.Args()[1:]
	}
}

func (p Program) runCommand(c Command, args []string) int {
	set := flag.NewFlagSet(c.Name, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	if c.Flags != nil {
		c.Flags(set)
	}
	args, err := c.parse(set, args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Printf("%s %s\n    \t%s\n", p.getCommandName(), c.formatSynopsis(), c.Summary)
		set.SetOutput(os.Stdout)
		set.PrintDefaults()
		return 0
	case err != nil:
	case slices.ContainsFunc(args, isURL) && set.Lookup("state") != nil:
		err = errUnexpectedURL
	case c.Args != nil:
		err = c.Args(args)
	case len(args) > 0:
		err = fmt.Errorf("unexpected argument %q: it takes none", args[0])
	}
	if err != nil {
		return p.exit(exitUsage, errors.Annotate(err, c.Name))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return p.exit(exitFailure, errors.Annotate(c.Run(ctx), c.Name))
}
