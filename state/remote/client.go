package remote

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/backoff"
)

// ClientConfig configures a [Client]. Only URLs is required.
type ClientConfig struct {
	// URLs are where the replicas' handlers are mounted, such as "https://10.0.0.1:17070". The
	// client tries them in order, and moves to the next one when a session ends.
	URLs []string
	// HTTPClient adds the credentials. It should use HTTP/2, so that one connection carries every
	// request. Its Timeout is ignored. Default: a client on a clone of http.DefaultTransport.
	HTTPClient *http.Client
	// ConnectTimeout bounds each attempt to open a session at one URL. Default 5 s.
	ConnectTimeout time.Duration
	// Logger receives each session's start and end, and each new reason why none can be opened.
	// Default: slog.Default.
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c ClientConfig) Validate() error {
	if len(c.URLs) == 0 {
		return invalid.Errorf("URLs must not be empty")
	}
	for i, text := range c.URLs {
		// The error does not quote the URL, which may contain a password.
		if u, err := url.Parse(text); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" {
			return invalid.Errorf("URLs[%d]: must be like https://10.0.0.1:17070", i)
		}
	}
	if c.ConnectTimeout < 0 {
		return invalid.Errorf("ConnectTimeout %v: must not be negative", c.ConnectTimeout)
	}
	return nil
}

const defaultConnectTimeout = 5 * time.Second

// reconnectPolicy has the delays between rounds of attempts. A waiting call shortens a delay to Min.
var reconnectPolicy = backoff.Policy{Min: 250 * time.Millisecond, Max: 10 * time.Second, Jitter: 0.5}

var errClientClosed = newError(store.ErrClosed, "the client is closed")

// Client is one process's access to a model's State, as an agent. It opens a session at its
// first call, and another whenever that one ends.
//
// While it has no session, a call waits for one attempt at each URL. It then fails with the
// controller's refusal, or with store.ErrUnavailable. A write whose reply was lost fails with
// store.ErrUnknown. Provisioners retry all of these.
//
// Once the client is fenced, each provisioner that uses it stops with [ErrFenced]. A Client is
// also a worker.Worker that fails with that error.
type Client struct {
	config  ClientConfig
	urls    []*url.URL
	process state.UID
	// ctx ends when the client is closed or fenced. done is closed once run has returned.
	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
	// fenced ends only when the client is fenced, so that Close fails no provisioner.
	fenced    context.Context
	setFenced context.CancelCauseFunc
	// demand receives a value when a call waits for a session.
	demand chan struct{}
	// epoch belongs to run.
	epoch int64

	mu sync.Mutex
	// session is the latest, and may have ended. nextRound is the round that has yet to finish.
	session   *clientSession
	nextRound *round
}

// round is one attempt at each URL, until one succeeds.
type round struct {
	done chan struct{}
	err  error
}

// NewClient makes no request. Close the client when its provisioners have stopped.
func NewClient(config ClientConfig) (*Client, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	httpClient := *cmp.Or(config.HTTPClient, &http.Client{})
	if transport, isTransport := http.DefaultTransport.(*http.Transport); isTransport && httpClient.Transport == nil {
		httpClient.Transport = transport.Clone()
	}
	httpClient.Timeout = 0
	config.HTTPClient = &httpClient
	config.ConnectTimeout, config.Logger = cmp.Or(config.ConnectTimeout, defaultConnectTimeout), cmp.Or(config.Logger, slog.Default())
	c := &Client{
		config: config, process: state.NewUID(),
		done: make(chan struct{}), demand: make(chan struct{}, 1), nextRound: &round{done: make(chan struct{})},
	}
	for _, text := range config.URLs {
		u, _ := url.Parse(text) // Validate has parsed it.
		c.urls = append(c.urls, u)
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.fenced, c.setFenced = context.WithCancelCause(context.Background())
	go c.run()
	return c, nil
}

// Kill starts to close the client.
func (c *Client) Kill() { c.cancel(errClientClosed) }

// Wait returns [ErrFenced] once the client is fenced, or nil once it is closed.
func (c *Client) Wait() error {
	<-c.done
	if cause := context.Cause(c.ctx); errors.Is(cause, ErrFenced) {
		return cause
	}
	return nil
}

// Close ends the session, and every call and watch with store.ErrClosed. The controller then
// marks the agent's reports as stale. It is safe to repeat.
func (c *Client) Close() error {
	c.Kill()
	<-c.done
	return nil
}

// run keeps a session open, from the first call until the client is closed or fenced.
func (c *Client) run() {
	defer close(c.done)
	defer c.config.HTTPClient.CloseIdleConnections()
	select {
	case <-c.demand:
	case <-c.ctx.Done():
	}
	for failureCount, previousFailure := 0, ""; c.ctx.Err() == nil; {
		startedAt := time.Now()
		session, err := c.connect()
		c.finishRound(session, err)
		if session != nil {
			failureCount, previousFailure = 0, ""
			err = c.runSession(session)
		} else if failureCount++; err.Error() != previousFailure && c.ctx.Err() == nil {
			previousFailure = err.Error()
			c.config.Logger.Warn("cannot open a session with the controller", "error", err)
		}
		if errors.Is(err, ErrFenced) {
			c.cancel(err)
			c.setFenced(err)
		}
		backoff.Sleep(c.ctx, reconnectPolicy.Min-time.Since(startedAt))
		if failureCount > 0 {
			select {
			case <-time.After(reconnectPolicy.Delay(failureCount)):
			case <-c.demand:
			case <-c.ctx.Done():
			}
		}
	}
}

func (c *Client) runSession(session *clientSession) error {
	logger := c.config.Logger.With("url", session.url.Redacted())
	logger.Info("opened a session with the controller")
	err := session.run()
	if c.ctx.Err() == nil {
		logger.Warn("lost the session with the controller", "error", err)
	}
	return err
}

// connect makes one round. It rotates c.urls, so that the URL of the session is the last.
func (c *Client) connect() (*clientSession, error) {
	var failure error
	for range c.urls {
		target := c.urls[0]
		c.urls = append(slices.Clone(c.urls[1:]), target)
		// A connection that went silent is idle once its requests have been cancelled.
		c.config.HTTPClient.CloseIdleConnections()
		session, err := c.openSession(target)
		if err == nil {
			return session, nil
		}
		if err = fmt.Errorf("%s: %w", target.Redacted(), err); failure != nil {
			err = fmt.Errorf("%w; %w", failure, err)
		}
		if failure = err; errors.Is(err, ErrFenced) || c.ctx.Err() != nil {
			break
		}
	}
	return nil, failure
}

func (c *Client) finishRound(session *clientSession, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session, c.nextRound.err = session, err
	close(c.nextRound.done)
	c.nextRound = &round{done: make(chan struct{})}
	select {
	case <-c.demand:
	default:
	}
}

// getSession returns the open session, or the error of the next round. isUrgent shortens the
// delay before that round.
func (c *Client) getSession(ctx context.Context, isUrgent bool) (*clientSession, error) {
	for {
		if err := cmp.Or(ctx.Err(), context.Cause(c.ctx)); err != nil {
			return nil, err
		}
		session, pending := c.findSession(isUrgent)
		if session != nil {
			return session, nil
		}
		select {
		case <-pending.done:
			if pending.err != nil {
				return nil, cmp.Or(context.Cause(c.ctx), pending.err)
			}
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}

// getStateIdentity returns that of the latest session, if the latest round opened one.
func (c *Client) getStateIdentity() (_ state.Identity, isKnown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session == nil {
		return state.Identity{}, false
	}
	return c.session.stateIdentity, true
}

// findSession returns the open session, or else the next round.
func (c *Client) findSession(isUrgent bool) (*clientSession, *round) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil && c.session.ctx.Err() == nil {
		return c.session, nil
	}
	if isUrgent {
		signal(c.demand)
	}
	return nil, c.nextRound
}
