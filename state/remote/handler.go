package remote

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// HandlerConfig configures [NewHandler]. Only Authorize is required.
type HandlerConfig struct {
	// Authorize returns what the sender of a request may do, and must not read the body. It is
	// called for every request, and again for the request that opened a session once in each
	// KeepAlive. An error or another grant ends the session and its watches.
	//
	// The agent gets Unauthorized, and never the error's text, which is logged. If the error is
	// store.ErrUnavailable, ErrClosed or ErrRolledBack, the agent gets store.ErrUnavailable.
	Authorize func(*http.Request) (Grant, error)

	// KeepAlive is the interval between an agent's keep-alives. Either side ends a session after
	// three intervals of silence. Default 5 s.
	KeepAlive time.Duration
	// Logger receives each session's start and end, and refused credentials. Default:
	// worker.Logger of the request's context.
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c HandlerConfig) Validate() error {
	switch {
	case c.Authorize == nil:
		return invalid.Errorf("Authorize must be set")
	case c.KeepAlive != 0 && (c.KeepAlive < time.Millisecond || c.KeepAlive > maxKeepAlive):
		return invalid.Errorf("KeepAlive %v: must be from 1ms to %v", c.KeepAlive, maxKeepAlive)
	}
	return nil
}

const defaultKeepAlive, maxKeepAlive = 5 * time.Second, 24 * time.Hour

type handler struct {
	config HandlerConfig
	// timeout bounds an agent's silence, the reading of a body, and each write to an agent.
	timeout time.Duration
	// sessions maps the ID of each open session to its *serverSession.
	sessions sync.Map
	// shutdowns maps each *http.Server to a context that ends when its shutdown starts.
	shutdowns sync.Map
}

// NewHandler returns a handler that serves the provisioners' State to [Client]. It can be
// mounted under any prefix. Serve it over TLS, since records contain secrets. Its streams end
// when the server's Shutdown is called.
func NewHandler(config HandlerConfig) (http.Handler, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.KeepAlive = cmp.Or(config.KeepAlive, defaultKeepAlive)
	return &handler{config: config, timeout: timeoutIntervals * config.KeepAlive}, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := newResponse(w, h.timeout)
	if err := h.serve(out, r); err != nil {
		out.writeError(err)
	}
}

func (h *handler) serve(out *response, r *http.Request) error {
	directory, name := path.Split(r.URL.Path)
	serveInSession, isKnown := sessionRoutes[route(name)]
	if version := path.Base(directory); version != Version {
		return newError(errors.NotSupported, "protocol version %.20q is not supported: this controller has version %q", version, Version)
	}
	if r.Method != http.MethodPost || !isKnown && route(name) != routeSession {
		return newError(errors.NotSupported, "%.20s %.80q is not a request of protocol version %q", r.Method, name, Version)
	}
	grant, err := h.authorize(r)
	if err != nil {
		return err
	}
	defer grant.release()
	if route(name) == routeSession {
		return h.serveSession(out, r, grant)
	}
	session, err := h.findSession(state.UID(r.Header.Get(sessionHeader)), grant)
	if err != nil {
		return err
	}
	ctx, cancel := joinContexts(r.Context(), session.ctx)
	defer cancel(nil)
	return serveInSession(session, out, r.WithContext(ctx))
}

var sessionRoutes = map[route]func(*serverSession, *response, *http.Request) error{
	routeKeepAlive: (*serverSession).serveKeepAlive,
	routeCalls:     (*serverSession).serveCalls,
	routeWatch:     (*serverSession).serveWatch,
}

func (h *handler) getLogger(r *http.Request) *slog.Logger {
	return cmp.Or(h.config.Logger, worker.Logger(r.Context())).With("from", r.RemoteAddr)
}

// authorize returns an error that is safe to send. The caller releases a grant that has none.
func (h *handler) authorize(r *http.Request) (grant Grant, _ error) {
	err := safe.Call(func() (err error) {
		grant, err = h.config.Authorize(r)
		return err
	})
	switch {
	case err == nil:
		if err = grant.validate(); err == nil {
			return grant, nil
		}
		grant.release()
		h.getLogger(r).Error("Authorize returned a grant that is not valid", "error", err)
		return Grant{}, newError(errors.Forbidden, "the controller's grant is not valid: %v", err)
	case r.Context().Err() != nil || errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrClosed) || errors.Is(err, store.ErrRolledBack):
		h.getLogger(r).Debug("cannot check an agent's credentials", "error", err)
		return Grant{}, newError(store.ErrUnavailable, "the controller cannot check credentials, because its state is unavailable")
	}
	h.getLogger(r).Warn("refused an agent's credentials", "error", err)
	return Grant{}, newError(errors.Unauthorized, "the controller refused the credentials")
}

// findSession returns a session only to the agent that opened it.
func (h *handler) findSession(id state.UID, grant Grant) (*serverSession, error) {
	found, _ := h.sessions.Load(id)
	session, _ := found.(*serverSession)
	if session == nil || !session.grant.hasSameAgent(grant) {
		return nil, fmt.Errorf("%w, or belongs to another replica", store.ErrSessionEnded)
	}
	if err := session.checkGrant(grant); err != nil {
		session.end(err)
	}
	return session, context.Cause(session.ctx)
}

// getShutdownContext returns a context that ends when the server of r starts to shut down.
// Shutdown waits for every request, and a stream would never finish.
func (h *handler) getShutdownContext(r *http.Request) context.Context {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	ctx, cancel := context.WithCancelCause(context.Background())
	registered, isRegistered := h.shutdowns.LoadOrStore(server, ctx)
	shutDown := func() {
		cancel(newError(store.ErrUnavailable, "the controller is shutting down"))
		h.shutdowns.Delete(server)
	}
	if !isRegistered && server != nil {
		server.RegisterOnShutdown(shutDown)
	}
	return registered.(context.Context)
}

// readMessages decodes a body of 1 to maxCount messages.
func readMessages[M any](out *response, r *http.Request, maxCount int) (messages []M, _ error) {
	decoder := jsontext.NewDecoder(http.MaxBytesReader(out.writer, r.Body, maxRequestSize), wireOptions)
	for {
		var message M
		err := json.UnmarshalDecode(decoder, &message, wireOptions)
		switch _, isTooLarge := errors.AsType[*http.MaxBytesError](err); {
		case isTooLarge:
			return nil, invalid.Errorf("the request's body exceeds the limit of %d bytes", maxRequestSize)
		case errors.Is(err, io.EOF) && len(messages) > 0:
			out.clearReadDeadline()
			return messages, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, newError(errors.Timeout, "the request's body did not arrive within %v", out.timeout)
		case err != nil:
			return nil, invalid.Errorf("the request's body: %w", jsonparse.Redact(err))
		case len(messages) == maxCount:
			return nil, invalid.Errorf("the request's body exceeds the limit of %d messages", maxCount)
		}
		messages = append(messages, message)
	}
}
