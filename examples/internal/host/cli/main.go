package cli

import (
	"context"
	"encoding/json"
	stderrors "errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state/modelfile"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// Main runs the program with the process's arguments, and returns its exit status.
func Main(p Program) int {
	args := os.Args[1:]
	for _, c := range p.listCommands() {
		if len(args) > 0 && args[0] == c.Name {
			return p.runCommand(c, args[1:])
		}
	}
	o, err := p.parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		p.printHelp(os.Stdout)
		return 0
	case err != nil:
		return p.exit(exitUsage, fmt.Errorf("%w (-h lists the flags)", err))
	case o.check:
		return p.exit(exitFailure, p.check(o))
	}
	std := console.Streams{Stdout: console.NewOutput(os.Stdout), Stderr: console.NewOutput(os.Stderr)}
	defer std.Flush(p.getCommandName())
	log.SetOutput(std.Stderr) // net/http and the default slog.Logger write there.
	return p.exitTo(std.Stderr, exitFailure, p.run(o, std))
}

// exit returns status if there is an error, which it prints.
func (p Program) exit(status int, err error) int { return p.exitTo(os.Stderr, status, err) }

func (p Program) exitTo(stderr io.Writer, status int, err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "%s: %v\n", p.getCommandName(), err)
	return status
}

func (p Program) check(o options) error {
	model, err := p.readModel(o)
	if err != nil {
		return err
	}
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	out.SetIndent("", "  ")
	return out.Encode(model)
}

func (p Program) readModel(o options) (modelfile.Model, error) {
	if o.model != "" {
		return datadir.ReadModel(o.model)
	}
	content, err := p.Demo()
	if err != nil {
		return modelfile.Model{}, err
	}
	return datadir.ParseModel(datadir.DemoName, content)
}

// run runs the host until a signal stops it.
func (p Program) run(o options, std console.Streams) (err error) {
	out := console.New(std.Stdout)
	ctx := newSignalContext(out)
	listener, err := listen(o.listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()

	directory, err := p.newDirectoryConfig(o).Open(ctx, out)
	if ctx.Err() != nil && err != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { err = stderrors.Join(err, directory.Close()) }()
	out.Printf("model %q, with its data in %s", directory.Store.Model().Name, directory.Path)
	if p.Locate != nil {
		out.Printf("running it in %s", directory.Location.Name)
	}

	if err := host.Run(ctx, host.Config{
		Directory: directory, StartCloud: p.StartCloud,
		GetAgent: func(site host.Site) (*host.Agent, error) { return p.getAgent(o, site) },
		Listener: listener, Hostnames: append(o.hostnames, o.listen),
		CommandName: p.getCommandName(), Console: out, Streams: std, Verbose: o.verbose,
	}); err != nil {
		return err
	}
	out.Printf("stopped")
	return nil
}

// newSignalContext returns a context that ends at the first signal to stop. The
// second ends the process.
func newSignalContext(out *console.Console) context.Context {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Ctrl-C also ends the reader of a pipe, which must not interrupt the
	// shutdown. Units would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		// timeout(1) and others signal both the process and its group.
		time.Sleep(50 * time.Millisecond)
		select {
		case <-signals:
		default:
		}
		out.Printf("stopping; Ctrl-C again exits at once")
		cancel()
		second, _ := (<-signals).(syscall.Signal)
		os.Exit(128 + int(second))
	}()
	return ctx
}
