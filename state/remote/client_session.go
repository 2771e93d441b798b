package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/backoff"
)

// maxRefusalSize limits what is read of a response that is not a success.
const maxRefusalSize = 16 << 10

// clientSession is one session at one URL.
type clientSession struct {
	httpClient    *http.Client
	url           *url.URL
	id            state.UID
	keepAlive     time.Duration
	stateIdentity state.Identity
	// events is the response to the request that opened the session.
	events        *lineReader
	reads, writes callQueue

	ctx context.Context
	end context.CancelCauseFunc
}

func (c *Client) openSession(target *url.URL) (_ *clientSession, err error) {
	s := &clientSession{httpClient: c.config.HTTPClient, url: target}
	s.reads.wake, s.writes.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	s.ctx, s.end = context.WithCancelCause(c.ctx)
	timer := time.AfterFunc(c.config.ConnectTimeout, func() {
		s.end(newError(store.ErrUnavailable, "the controller did not open a session within %v", c.config.ConnectTimeout))
	})
	defer timer.Stop()

	var first sessionEvent
	if s.events, err = s.postMessage(s.ctx, routeSession, &sessionRequest{Process: c.process, Epoch: c.epoch}); err == nil {
		if err = s.events.read(&first); err == nil && (first.Session == "" || first.KeepAliveMilliseconds <= 0 || first.KeepAliveMilliseconds > maxKeepAlive.Milliseconds()) {
			err = newError(store.ErrUnavailable, "the response is not that of a controller")
		}
		if err != nil {
			s.events.close()
		}
	}
	if err != nil {
		s.end(err)
		return nil, context.Cause(s.ctx)
	}
	s.id, s.keepAlive, c.epoch = first.Session, time.Duration(first.KeepAliveMilliseconds)*time.Millisecond, first.Epoch
	s.stateIdentity = first.StateIdentity
	return s, nil
}

// run returns the cause of the session's end, once all its requests but the watches have returned.
func (s *clientSession) run() error {
	var background sync.WaitGroup
	background.Go(func() { s.sendBatches(&s.reads) })
	background.Go(func() { s.sendBatches(&s.writes) })
	background.Go(func() { s.end(s.sendKeepAlives()) })
	for s.ctx.Err() == nil {
		var event sessionEvent
		if err := s.events.read(&event); err != nil {
			s.end(err)
		} else if event.Error != nil {
			s.end(event.Error)
		}
	}
	s.events.close()
	background.Wait()
	return context.Cause(s.ctx)
}

// sendKeepAlives returns when one fails.
func (s *clientSession) sendKeepAlives() error {
	timeout := (timeoutIntervals - 1) * s.keepAlive
	silence := newError(store.ErrUnavailable, "the controller did not answer a keep-alive within %v", timeout)
	for backoff.Sleep(s.ctx, s.keepAlive) {
		ctx, cancel := context.WithTimeoutCause(s.ctx, timeout, silence)
		reply, err := s.post(ctx, routeKeepAlive, nil)
		if err == nil {
			reply.close()
		}
		err = preferCause(ctx, err)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// preferCause replaces err, if it is not nil, with the cause of the context's end.
func preferCause(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(ctx), err)
}

// endIfRefused ends the session if err says that it is over, so that the next call gets another.
func (s *clientSession) endIfRefused(err error) {
	if errors.Is(err, store.ErrSessionEnded) || errors.Is(err, ErrFenced) || errors.Is(err, errors.Unauthorized) {
		s.end(err)
	}
}

func (s *clientSession) postMessage(ctx context.Context, name route, message any) (*lineReader, error) {
	line, err := encodeLine(message)
	if err != nil {
		return nil, err
	}
	return s.post(ctx, name, line)
}

// post returns a *wireError if the handler refused the request, and so did not act on it.
func (s *clientSession) post(ctx context.Context, name route, body []byte) (*lineReader, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url.JoinPath(Version, string(name)).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("Accept-Encoding", "identity")
	if s.id != "" {
		request.Header.Set(sessionHeader, string(s.id))
	}
	response, err := s.httpClient.Do(request) // The lineReader closes the body.
	if err != nil {
		return nil, newConnectionError(err)
	}
	if response.StatusCode == http.StatusOK {
		return &lineReader{response.Body, jsontext.NewDecoder(response.Body, wireOptions)}, nil
	}
	defer func() { _ = response.Body.Close() }()
	var refusal result[struct{}]
	switch err := json.UnmarshalRead(io.LimitReader(response.Body, maxRefusalSize), &refusal); {
	case err == nil && refusal.Error != nil && response.Header.Get("Content-Type") == contentType:
		return nil, refusal.Error
	case response.StatusCode == http.StatusUnauthorized:
		return nil, newError(errors.Unauthorized, "a proxy refused the credentials")
	}
	// A proxy's 404 must not be NotFound, which would say that a record is gone.
	return nil, newError(store.ErrUnavailable, "the response has the status %q, and is not that of a controller", response.Status)
}

// newConnectionError keeps none of the kinds of err, since they are not the controller's.
func newConnectionError(err error) error {
	if request, isRequest := errors.AsType[*url.Error](err); isRequest {
		err = request.Err
	}
	return newError(store.ErrUnavailable, "the connection to the controller failed: %s", err.Error())
}

// lineReader reads the messages of a response.
type lineReader struct {
	body    io.ReadCloser
	decoder *jsontext.Decoder
}

// readLine fails at the end of the response too, since each caller knows when to stop.
func (r *lineReader) readLine() ([]byte, error) {
	line, err := r.decoder.ReadValue()
	if _, isSyntactic := errors.AsType[*jsontext.SyntacticError](err); isSyntactic && !errors.Is(err, io.ErrUnexpectedEOF) {
		err = jsonparse.Redact(err)
	}
	if err != nil {
		return nil, newConnectionError(err)
	}
	return line.Clone(), nil
}

func (r *lineReader) read(message any) error {
	line, err := r.readLine()
	if err != nil {
		return err
	}
	if err := decodeValue(line, message); err != nil {
		return newConnectionError(err)
	}
	return nil
}

func (r *lineReader) close() { _ = r.body.Close() }
