package host

import (
	"context"
	"log/slog"
	"net"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/host/web"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
)

// Config configures [Run].
type Config struct {
	// Directory is open, and the caller closes it.
	Directory datadir.Directory
	// StartCloud connects to the cloud. It is tried again after an error, unless
	// that is backoff.Permanent, which ends the host.
	StartCloud func(context.Context, Site) (Cloud, error)
	// GetAgent says how the cloud runs the model's agent, or returns nil if it runs none.
	GetAgent func(Site) (*Agent, error)

	// Listener is for the status routes, which on loopback also accept Hostnames.
	Listener  net.Listener
	Hostnames []string

	// CommandName is what messages call the program.
	CommandName string
	// Console writes to the standard output of Streams.
	Console *console.Console
	Streams console.Streams
	// Verbose logs what the workers do to standard error.
	Verbose bool
}

// Run runs a host until ctx ends.
func Run(ctx context.Context, c Config) error {
	// The console already reports what the workers would log as warnings.
	logger := slog.New(slog.DiscardHandler)
	if c.Verbose {
		logger = slog.New(slog.NewTextHandler(c.Streams.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	h := newHost(c.Directory, c.StartCloud, c.Console, logger)
	h.commandName = c.CommandName
	if !c.Verbose {
		h.cloudLogger = c.Console.NewLogger(slog.LevelError)
	}
	agent, err := c.GetAgent(h.newSite("agent"))
	if err != nil {
		return err
	}
	// A signal during this call is handled below, as a clean stop.
	if err := h.openAPIUnlessDiskIsFull(context.WithoutCancel(ctx), agent); err != nil {
		return err
	}
	// A script may run the owner's commands as soon as it has read this line.
	h.out.Printf("status page: %s", web.FormatBrowserURL(c.Listener.Addr().String()))
	if h.api != nil {
		defer func() { _ = h.api.listener.Close() }()
		h.out.Printf("login API: %s", h.api.listener.Addr())
	}
	supervisor, err := h.start(worker.Child{
		Name: "http", Restart: worker.RestartNever, Critical: true,
		Run: func(ctx context.Context) error {
			handler, err := h.newHandler(newDroppedLinesMetric(c.Streams.Stdout, "stdout"), newDroppedLinesMetric(c.Streams.Stderr, "stderr"))
			if err != nil {
				return err
			}
			return web.Serve(ctx, c.Listener, introspect.Guard(handler, c.Hostnames...))
		},
	})
	if err != nil {
		return err
	}
	return worker.Run(ctx, supervisor)
}
