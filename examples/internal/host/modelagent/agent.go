// Package modelagent is the model's agent, which the reference hosts run as a subcommand.
package modelagent

import (
	"context"
	stderrors "errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/web"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/introspect"
)

const (
	// Version is the agent's version.
	Version = "0.1.0"
	// LoginInterval is the time between the logins of an agent that is logged in.
	LoginInterval = 5 * time.Second
)

var loginBackoff = backoff.Policy{Min: 100 * time.Millisecond, Max: LoginInterval}

// Run logs in to the host until ctx ends, and serves health checks on bind. It reads
// agent.conf once, since a change to that file restarts the agent.
func Run(ctx context.Context, bind netip.Addr) error {
	path := os.Getenv(agentconf.PathVariable)
	if path == "" {
		return fmt.Errorf("$%s is not set: the host sets it when it starts the agent", agentconf.PathVariable)
	}
	conf, err := agentconf.Read(path)
	if err != nil {
		return err
	}
	port, err := strconv.ParseUint(os.Getenv("PORT"), 10, 16)
	if err != nil || port == 0 {
		return errors.New("$PORT must be a port number: the host sets it when it starts the agent")
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(bind, uint16(port)).String())
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()

	stdout := console.NewOutput(os.Stdout)
	defer stdout.Flush()
	a := &agent{conf: conf, out: console.New(stdout), login: login.AsAgent}
	a.out.Printf("agent of %s, with its health at %s", conf.Tag, listener.Addr())
	return worker.Run(ctx, worker.NewGroup(func(ctx context.Context, group *worker.Group) error {
		if err := group.Add("login", worker.Go(a.stayLoggedIn)); err != nil {
			return err
		}
		return web.Serve(ctx, listener, a.newHandler())
	}))
}

// agent stays logged in to its host.
type agent struct {
	conf  agentconf.Config
	out   *console.Console
	login func(ctx context.Context, conf agentconf.Config, address string) error

	loggedIn atomic.Bool
}

// newHandler reports health regardless of the login, since restarting the agent cannot repair the host.
func (a *agent) newHandler() http.Handler {
	mux := http.NewServeMux()
	healthy := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	mux.HandleFunc("GET /healthz", healthy)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if !a.loggedIn.Load() {
			http.Error(w, "not logged in", http.StatusServiceUnavailable)
			return
		}
		healthy(w, r)
	})
	return introspect.Guard(mux)
}

func (a *agent) stayLoggedIn(ctx context.Context) error {
	addresses := slices.Clone(a.conf.APIAddresses)
	var lastMessage string
	for failures := 0; ; {
		err := a.tryAddresses(ctx, addresses)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		a.loggedIn.Store(err == nil)
		message, wait := "logged in at "+addresses[0], LoginInterval
		if failures++; err != nil {
			message, wait = "cannot log in, and will try again: "+err.Error(), loginBackoff.Delay(failures)
		} else {
			failures = 0
		}
		if message != lastMessage {
			a.out.Printf("%s", message)
			lastMessage = message
		}
		if !backoff.Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
}

// tryAddresses logs in at the first address that accepts it, and moves it to the front.
func (a *agent) tryAddresses(ctx context.Context, addresses []string) error {
	var errs []error
	for i, address := range addresses {
		err := a.login(ctx, a.conf, address)
		if err == nil {
			addresses[0], addresses[i] = address, addresses[0]
			return nil
		}
		errs = append(errs, errors.Annotate(err, address))
	}
	return stderrors.Join(errs...)
}
