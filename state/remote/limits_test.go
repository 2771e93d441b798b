package remote_test

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
)

// rawAgent speaks the protocol as the package comment gives it, without a Client.
type rawAgent struct {
	t       *testing.T
	link    *link
	session string
}

func openRawSession(t *testing.T, srv *server) rawAgent {
	agent := rawAgent{t: t, link: newLink("", srv)}
	var first struct {
		Session string `json:"session"`
	}
	require.NoError(t, json.UnmarshalDecode(jsontext.NewDecoder(agent.post("session", `{"process":"raw"}`).Body), &first))
	agent.session = first.Session
	return agent
}

func (a rawAgent) send(urlPath string, body io.Reader) reply {
	request, err := http.NewRequestWithContext(a.t.Context(), http.MethodPost, "https://0"+urlPath, body)
	require.NoError(a.t, err)
	request.Header.Set("Chandler-Session", a.session)
	response, err := a.link.RoundTrip(request)
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = response.Body.Close() })
	return reply{response.StatusCode, response.Body}
}

type reply struct {
	StatusCode int
	Body       io.Reader
}

func (a rawAgent) post(route, body string) reply {
	return a.send("/v1/"+route, strings.NewReader(body))
}

func (a rawAgent) requireRefusal(route, body string, status int, message string) {
	a.t.Helper()
	response := a.post(route, body)
	require.Contains(a.t, readBody(a.t, response), message)
	require.Equal(a.t, status, response.StatusCode)
}

func readBody(t *testing.T, response reply) string {
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func TestBadRequestsGetClearRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := openRawSession(t, newServer(t, newStore(t)))
		const get = `{"state":"units","method":"get"}` + "\n"
		agent.requireRefusal("calls", "", http.StatusBadRequest, "invalid JSON")
		agent.requireRefusal("calls", get+`{"state":`, http.StatusBadRequest, "invalid JSON")
		agent.requireRefusal("calls", strings.Repeat(get, 257), http.StatusBadRequest, "exceeds the limit of 256 messages")
		agent.requireRefusal("calls", strings.Repeat(" ", 16<<20)+get, http.StatusBadRequest, "exceeds the limit of 16777216 bytes")
		agent.requireRefusal("session", `{"process":"raw","epoch":-1}`, http.StatusBadRequest, "epoch -1")
		agent.requireRefusal("shell", "", http.StatusNotImplemented, "is not a request of protocol version")
		assert.Contains(t, readBody(t, agent.send("/v2/session", nil)), `protocol version \"v2\" is not supported: this controller has version \"v1\"`)

		lines := strings.Split(readBody(t, agent.post("calls", `{"state":"units","method":"record"}{"state":"units","method":"hold","argument":7}`+get)), "\n")
		assert.Contains(t, lines[0], "notSupported")
		assert.Contains(t, lines[1], "notValid")
		assert.Equal(t, "{}", lines[2], "a bad call must not fail its batch")
	})
}

func TestConcurrentRequestsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := openRawSession(t, newServer(t, newStore(t)))
		for range 64 {
			require.Equal(t, http.StatusOK, agent.post("watch", `{"state":"units"}`).StatusCode)
		}
		agent.requireRefusal("watch", `{"state":"units"}`, http.StatusTooManyRequests, "limit of 64 open watches")

		var stalled sync.WaitGroup
		for range 16 {
			body, writer := io.Pipe()
			defer func() { _ = writer.Close() }()
			stalled.Go(func() { assert.Contains(t, readBody(t, agent.send("/v1/calls", body)), "did not arrive within 15s") })
		}
		synctest.Wait()
		agent.requireRefusal("calls", "{}", http.StatusTooManyRequests, "limit of 16 batches in progress")
		stalled.Wait()
	})
}

func TestWatchThatIsNotReadIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		agent := openRawSession(t, srv)
		agent.link = newLink("", srv)
		agent.link.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1024}
		stream, logins := agent.post("watch", `{"state":"logins"}`), openTable(t, s)
		for i := range 1000 {
			logins.put("web", strconv.Itoa(i))
		}
		for range lossTimeout/time.Second + 1 {
			require.Equal(t, http.StatusOK, agent.post("keepalive", "").StatusCode)
			synctest.Sleep(time.Second)
		}
		assert.EqualValues(t, 1, srv.openGrantCount.Load(), "only the session's request may remain")
		_, err := io.ReadAll(stream.Body)
		assert.Error(t, err)
	})
}

func TestWatchThatFallsBehindIsEnded(t *testing.T) {
	sink, ctx := remote.NewUnreadSink(t.Context())
	for range remote.MaxPendingEventCount {
		sink.Changed(state.Ref{})
	}
	sink.Listed(state.Ref{})
	require.NoError(t, ctx.Err())
	sink.Removed(state.Ref{})
	assert.ErrorIs(t, context.Cause(ctx), errors.QuotaLimitExceeded)
}

func TestConcurrentCallsShareRequestsAndOneConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv, logins := newServer(t, s), openTable(t, s)
		c, ref := newClient(t, "", srv), logins.put("web", "root")
		require.NoError(t, c.getError(t))
		c.link.intercept.Store(new(func(r *http.Request) (*http.Response, error) {
			time.Sleep(time.Millisecond)
			return c.link.Transport.RoundTrip(r)
		}))
		var all sync.WaitGroup
		for range 600 {
			all.Go(func() {
				record, _, err := c.resources.Get(t.Context(), ref)
				assert.NoError(t, err)
				assert.Equal(t, "root", record.Spec.Username)
			})
		}
		all.Wait()
		assert.LessOrEqual(t, srv.getRequestCounter("/v1/calls").Load(), int64(5))
		assert.EqualValues(t, 1, c.link.connectionCount.Load())

		err := c.Storage().ReportStorage(t.Context(), ref, state.Waiting(strings.Repeat("x", 16<<20)))
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, "the limit is 16777216")
	})
}

func TestIdleAgentSendsOnlyKeepAlives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv, logins := newServer(t, s), openTable(t, s)
		c, ref := newClient(t, "", srv), logins.put("web", "root")
		c.startProvisioner(t)
		synctest.Sleep(recoveryTime)
		counts := map[string]int{}
		c.link.intercept.Store(new(func(r *http.Request) (*http.Response, error) {
			counts[r.URL.Path]++
			return c.link.Transport.RoundTrip(r)
		}))
		synctest.Sleep(100 * keepAlive)
		assert.Equal(t, map[string]int{"/v1/keepalive": 100}, counts)
		assert.EqualValues(t, 1, c.link.connectionCount.Load())
		logins.requireLive(ref)
	})
}

func TestErrorsKeepTheirKinds(t *testing.T) {
	kinds := []error{
		errors.NotFound, errors.NotValid, errors.NotSupported, errors.AlreadyExists, errors.NotYetAvailable, errors.Unauthorized, errors.Forbidden,
		state.ErrNotAlive, store.ErrClosed, store.ErrDropped, store.ErrNotLeader, store.ErrRolledBack, store.ErrUnavailable, store.ErrUnknown, remote.ErrFenced,
	}
	for _, sent := range kinds {
		received := remote.EncodeError(errors.Annotate(sent, "context"))
		assert.Equal(t, "context: "+sent.Error(), received.Error())
		for _, other := range kinds {
			assert.Equal(t, other == sent, errors.Is(received, other), "%v as %v", sent, other) //nolint:errorlint // They are the kinds.
		}
	}
}

func TestResponseOfAnotherServerIsNotMistakenForARecord(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusBadGateway} {
		synctest.Test(t, func(t *testing.T) {
			c := newClient(t, "", nil)
			c.link.intercept.Store(new(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(`{"error":{"kinds":["notFound"]}}`))}, nil
			}))
			err := c.getError(t)
			assert.ErrorIs(t, err, store.ErrUnavailable)
			assert.NotErrorIs(t, err, errors.NotFound)
		})
	}
}
