package httpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Child returns a child that starts a new server for each of its runs.
func Child(name string, config Config) worker.Child {
	return worker.Child{Name: name, Start: func(ctx context.Context) (worker.Worker, error) { return New(ctx, config) }}
}

// Run serves until ctx ends. It calls [worker.Ready] once it listens.
func Run(ctx context.Context, config Config) error {
	s, err := New(ctx, config)
	if err != nil {
		return err
	}
	worker.Ready(ctx)
	return worker.Run(ctx, s)
}

// Server is a worker that serves HTTP on one listener.
type Server struct {
	life     worker.Worker
	listener net.Listener
	server   *http.Server
	config   Config
	logger   *slog.Logger

	handlers    handlers
	hijacked    hijackedConns
	endRequests context.CancelFunc
}

// New listens, and starts to serve. ctx bounds the wait to listen and gives the
// requests their values; only Kill stops the server. The error for a bad Config is
// [backoff.Permanent], and that for an address in use is not.
func New(ctx context.Context, config Config) (*Server, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(err)
	}
	config.Grace = cmp.Or(config.Grace, defaultGrace)
	s := &Server{config: config, logger: worker.Logger(ctx)}
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	s.endRequests = endRequests
	s.server = &http.Server{
		Handler:           config.Handler,
		ReadHeaderTimeout: defaultReadHeaderTimeout,
		IdleTimeout:       defaultIdleTimeout,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
	}
	if config.Configure != nil {
		config.Configure(s.server)
	}
	s.hijacked.install(s.server)
	s.server.Handler = s.handlers.track(s.server.Handler)

	var err error
	if s.listener, err = config.listen(ctx); err != nil {
		endRequests()
		return nil, fmt.Errorf("httpserver: %w", err)
	}
	s.life = worker.Go(s.run)
	return s, nil
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Kill closes the listener, and gives open requests their grace.
func (s *Server) Kill() {
	s.handlers.stopWithin(s.config.Grace)
	s.life.Kill()
}

// Wait returns once the listener and every connection are closed, and every handler
// has returned.
func (s *Server) Wait() error { return s.life.Wait() }

// Report has the end of the grace as StopBy, so a supervisor waits for it.
func (s *Server) Report() worker.Report {
	r := s.life.(worker.Reporter).Report()
	if r.State == worker.Stopping {
		r.StopBy = s.handlers.stopWithin(s.config.Grace)
	}
	return r
}

func (s *Server) run(ctx context.Context) error {
	ctx, served := context.WithCancel(ctx)
	var err error
	var serving sync.WaitGroup
	serving.Go(func() {
		defer served()
		err = safe.Call(s.serve)
	})
	<-ctx.Done()
	s.shutDown()
	serving.Wait()
	if err != nil {
		return fmt.Errorf("httpserver: serving on %s: %w", s.Addr(), err)
	}
	return nil
}

func (s *Server) serve() (err error) {
	defer func() { _ = s.listener.Close() }() // ServeTLS leaves it open if it has no certificate.
	if s.server.TLSConfig != nil {
		err = s.server.ServeTLS(s.listener, "", "")
	} else {
		err = s.server.Serve(s.listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (s *Server) shutDown() {
	grace, cancel := context.WithDeadline(context.Background(), s.handlers.stopWithin(s.config.Grace))
	defer cancel()
	if errors.Is(s.server.Shutdown(grace), context.DeadlineExceeded) || !s.waitForHijacked(grace) {
		s.logger.Warn("closing connections that outlasted the grace", "grace", s.config.Grace)
	}
	s.endRequests()
	_ = s.server.Close()
	s.hijacked.closeAll()
	s.handlers.wait()
}

// hijackedPollInterval is how often a stopping server checks its hijacked connections.
const hijackedPollInterval = 20 * time.Millisecond

// waitForHijacked waits until the hijacked connections are closed and their handlers have
// returned, which Shutdown does not. It returns false if ctx ends first.
func (s *Server) waitForHijacked(ctx context.Context) bool {
	for s.handlers.count.Load() > 0 || s.hijacked.countOpen() > 0 {
		if !backoff.Sleep(ctx, hijackedPollInterval) {
			return false
		}
	}
	return true
}
