package cli

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file has the commands that operate a running host's model. Package host has their handlers.

const (
	hostUsage     = "[-model FILE | -data DIR]"
	retryInterval = 200 * time.Millisecond
	// defaultTimeout is that of "status -wait".
	defaultTimeout = 5 * time.Minute
	// startTimeout is how long "status -wait" gives a host that may have just been started.
	startTimeout = 5 * time.Second
)

func (p Program) listOperatingCommands() []Command {
	return []Command{
		p.newStatusCommand(), p.newPlanCommand(), p.newConfirmCommand(), p.newLogsCommand(),
		p.newApplicationCommand("pause", "have edits of an application wait, and leave it as it is", login.Pause),
		p.newApplicationCommand("resume", "undo pause", login.Resume),
		p.newApplicationCommand("restart", "replace an application's units in turn, or run a job again", login.Restart),
	}
}

// requireOneArgument checks that a command names a host, and has one argument.
func (p Program) requireOneArgument(o *options, what string, into *string) func([]string) error {
	return func(args []string) error {
		if len(args) != 1 || args[0] == "" {
			return errors.New("takes one argument: " + what)
		}
		*into = args[0]
		return p.checkHostNamed(*o)
	}
}

func (p Program) checkHostNamed(o options) error {
	if p.Demo == nil && o.model == "" && o.data == "" {
		return errors.New("give the running host's -model or -data")
	}
	return nil
}

// completeCommand makes c send request to a route, with its one argument stored in argument.
func (p Program) completeCommand(c Command, route login.Route, request *login.Request, argument *string, description string) Command {
	var o options
	c.Usage, c.FlagsAnywhere = hostUsage+" "+c.Usage, true
	c.Flags = func(set *flag.FlagSet) { p.addHostFlags(set, &o) }
	c.Args = p.requireOneArgument(&o, description, argument)
	c.Run = func(ctx context.Context) error { return p.callHostWithTimeout(ctx, o, route, *request) }
	return c
}

func (p Program) newApplicationCommand(name, summary string, route login.Route) Command {
	var request login.Request
	return p.completeCommand(Command{Name: name, Usage: "APP", Summary: summary}, route, &request, &request.Application, "an application's name")
}

func (p Program) newPlanCommand() Command {
	var (
		o       options
		request login.Request
	)
	return Command{
		Name: "plan", Usage: hostUsage + " FILE", FlagsAnywhere: true,
		Summary: "say what a running host would do if FILE were its model file, and change nothing",
		Flags:   func(set *flag.FlagSet) { p.addHostFlags(set, &o) },
		Args:    p.requireOneArgument(&o, "the model file to try", &request.FileName),
		Run: func(ctx context.Context) (err error) {
			if request.File, err = modelfile.ReadFile(request.FileName); err != nil {
				return err
			}
			return p.callHostWithTimeout(ctx, o, login.Plan, request)
		},
	}
}

func (p Program) newConfirmCommand() Command {
	var request login.Request
	command := Command{Name: "confirm", Usage: "EDIT", Summary: "apply an edit of the model file that waits because it may be truncated and would destroy data"}
	return p.completeCommand(command, login.Confirm, &request, &request.EditID, "the edit's ID, which the status command shows")
}

func (p Program) newLogsCommand() Command {
	var (
		o       options
		request login.Request
	)
	logs := &request.Logs
	return Command{
		Name: "logs", Usage: hostUsage + " [-tail N] [-previous | -follow] [-unit ID] APP", FlagsAnywhere: true,
		Summary: "print the output of an application's units",
		Flags: func(set *flag.FlagSet) {
			p.addHostFlags(set, &o)
			set.Func("tail", fmt.Sprintf("how many `lines` of each unit to start with, or \"all\" (default %d)", broker.DefaultTail), setTail(&logs.Tail))
			set.Func("unit", "print only the unit with this `ID`, such as web-0", NonEmpty(&logs.Unit))
			set.BoolVar(&logs.Previous, "previous", false, "print the last run that has ended, as by a crash")
			set.BoolVar(&logs.Follow, "follow", false, "go on printing, until Ctrl-C or the application's removal")
			set.BoolVar(&logs.Follow, "f", false, "the same as -follow")
		},
		Args: func(args []string) error {
			if logs.Validate() != nil {
				return errors.New("-previous is a run that has ended, and cannot go with -follow")
			}
			return p.requireOneArgument(&o, "an application's name", &request.Application)(args)
		},
		Run: func(ctx context.Context) error {
			err := p.callHost(ctx, o, login.Logs, request)
			if logs.Follow && ctx.Err() != nil {
				return nil
			}
			return err
		},
	}
}

func setTail(into *int) func(string) error {
	return func(text string) (err error) {
		if text == "all" {
			text = "-1"
		}
		if *into, err = strconv.Atoi(text); err != nil || *into == 0 {
			return errors.New(`must be a number of at least 1, or "all"`)
		}
		return nil
	}
}

func (p Program) newStatusCommand() Command {
	var (
		o       options
		request login.Request
		wait    bool
	)
	return Command{
		Name: "status", Usage: hostUsage + " [-all] [-wait [-timeout DURATION]]", FlagsAnywhere: true,
		Summary: "print a table of a running host's applications",
		Flags: func(set *flag.FlagSet) {
			p.addHostFlags(set, &o)
			set.BoolVar(&request.All, "all", false, fmt.Sprintf("show every application, and not only the %d that most need attention", host.StatusRowLimit))
			set.BoolVar(&wait, "wait", false, "wait until the model file is in force and has converged, and fail at the timeout")
			set.Func("timeout", fmt.Sprintf("the `duration` that -wait may take (default %v)", defaultTimeout), func(text string) (err error) {
				if request.Wait, err = time.ParseDuration(text); err != nil || request.Wait <= 0 {
					return errors.New("must be a positive duration, like 90s or 10m")
				}
				return nil
			})
		},
		Args: func(args []string) error {
			switch {
			case len(args) > 0:
				return fmt.Errorf("unexpected argument %q: it takes none", args[0])
			case !wait && request.Wait > 0:
				return errors.New("-timeout is for -wait")
			case wait && request.Wait == 0:
				request.Wait = defaultTimeout
			}
			return p.checkHostNamed(o)
		},
		Run: func(ctx context.Context) error { return p.requestStatus(ctx, o, request) },
	}
}

// requestStatus lets a script start a host, and at once wait for it.
func (p Program) requestStatus(ctx context.Context, o options, request login.Request) error {
	for remaining := min(request.Wait, startTimeout); ; remaining -= retryInterval {
		err := p.callHostWithTimeout(ctx, o, login.Status, request)
		if !errors.Is(err, datadir.ErrNotRunning) || remaining <= retryInterval || !backoff.Sleep(ctx, retryInterval) {
			return err
		}
		request.Wait -= retryInterval
	}
}
