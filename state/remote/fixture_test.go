package remote_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	keepAlive = 5 * time.Second
	// lossTimeout is how long either side takes to notice silence.
	lossTimeout = 3 * keepAlive
	// recoveryTime is longer than every backoff of a client and a provisioner.
	recoveryTime = 2 * time.Minute
	kind         = storetest.ResourceKind
)

var (
	discardLogger   = slog.New(slog.DiscardHandler)
	allProvisioners = []store.Provisioner{store.Units, store.Storage, store.Firewall, store.ModelOperator}
)

func newStore(t *testing.T) *store.Store {
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func openReplica(t *testing.T, connection *sharedtest.Connection) *store.Store {
	s, err := storetest.OpenShared(t.Context(), connection, store.Config{Lease: time.Minute, Logger: discardLogger})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// server is one replica's handler, over HTTP/2 on an in-memory network.
type server struct {
	*httptest.Server
	// grants maps each token to its remote.Grant. The token "" has every State.
	grants sync.Map
	// openGrantCount is the number of grants that the handler has not released.
	openGrantCount atomic.Int64
	// requestCounts maps each path to an *atomic.Int64.
	requestCounts sync.Map
}

func newServer(t *testing.T, s *store.Store) *server {
	srv := &server{}
	srv.setStore(s)
	handler, err := remote.NewHandler(remote.HandlerConfig{Logger: discardLogger, Authorize: srv.authorize})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.Eventually(t, func() bool { return srv.openGrantCount.Load() == 0 }, time.Minute, time.Millisecond, "grants were not released")
	})
	srv.Server = httptest.NewTestServer(t, handler)
	srv.EnableHTTP2 = true
	srv.Client()
	return srv
}

func (s *server) setStore(model *store.Store) {
	s.grants.Store("", remote.Grant{Store: model, Agent: "agent", Provisioners: allProvisioners, Kinds: []string{kind}})
}

func (s *server) authorize(r *http.Request) (remote.Grant, error) {
	s.getRequestCounter(r.URL.Path).Add(1)
	token, _, _ := r.BasicAuth()
	found, isKnown := s.grants.Load(token)
	if !isKnown {
		return remote.Grant{}, errors.New("unknown token " + token)
	}
	grant := found.(remote.Grant)
	s.openGrantCount.Add(1)
	grant.Release = func() { s.openGrantCount.Add(-1) }
	return grant, nil
}

func (s *server) getRequestCounter(urlPath string) *atomic.Int64 {
	counter, _ := s.requestCounts.LoadOrStore(urlPath, new(atomic.Int64))
	return counter.(*atomic.Int64)
}

// link is one client's network. Its servers have the host names "0", "1" and so on.
type link struct {
	*http.Transport
	token           string
	connectionCount atomic.Int64
	// epoch counts the calls of silence. A connection of an earlier epoch carries nothing.
	epoch atomic.Int64
	// unreachable has the hosts to which a dial hangs.
	unreachable sync.Map
	// intercept, if set, replaces each round trip.
	intercept atomic.Pointer[func(*http.Request) (*http.Response, error)]
}

func newLink(token string, servers ...*server) *link {
	l := &link{token: token}
	l.Transport = &http.Transport{
		ForceAttemptHTTP2: true,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			if _, isUnreachable := l.unreachable.Load(host); isUnreachable {
				select {
				case <-ctx.Done():
				case <-time.After(30 * time.Second):
				}
				return nil, errors.New("dial timeout")
			}
			index, _ := strconv.Atoi(host)
			conn, err := servers[index].Client().Transport.(*http.Transport).DialTLSContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			l.connectionCount.Add(1)
			return tls.Client(&linkConn{conn.(*tls.Conn).NetConn(), l, l.epoch.Load()}, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}}), nil
		},
	}
	return l
}

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.SetBasicAuth(l.token, "")
	if intercept := l.intercept.Load(); intercept != nil {
		return (*intercept)(r)
	}
	return l.Transport.RoundTrip(r)
}

func isBatch(r *http.Request) bool { return path.Base(r.URL.Path) == "calls" }

// partition silences the open connections for good, and makes hosts unreachable until heal.
func (l *link) partition(hosts ...string) (heal func()) {
	for _, host := range hosts {
		l.unreachable.Store(host, true)
	}
	l.epoch.Add(1)
	return l.unreachable.Clear
}

type linkConn struct {
	net.Conn
	link  *link
	epoch int64
}

func (c *linkConn) isSilent() bool { return c.epoch != c.link.epoch.Load() }

func (c *linkConn) Read(data []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(data); err != nil || !c.isSilent() {
			return n, err
		}
	}
}

func (c *linkConn) Write(data []byte) (int, error) {
	if c.isSilent() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

// client is a remote.Client with its network.
type client struct {
	*remote.Client
	link      *link
	resources provision.State[state.Credentials, []int]
}

func newClient(t *testing.T, token string, servers ...*server) client {
	l := newLink(token, servers...)
	config := remote.ClientConfig{HTTPClient: &http.Client{Transport: l}, Logger: discardLogger}
	for i := range servers {
		config.URLs = append(config.URLs, "https://"+strconv.Itoa(i))
	}
	c, err := remote.NewClient(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return client{c, l, c.Resources[state.Credentials, []int](kind)}
}

func (c client) getError(t *testing.T) error {
	_, _, err := c.ModelOperator().ModelOperator(t.Context())
	return err
}

// startProvisioner reports the length of each user name.
func (c client) startProvisioner(t *testing.T) {
	p, err := provision.New(provision.Config[state.Credentials, []int]{Name: "logins", State: c.resources, Driver: driver{}, Idempotent: true, Resync: -1, Logger: discardLogger})
	require.NoError(t, err)
	t.Cleanup(func() { workertest.CleanStop(t, p) })
}

type driver struct{}

func (driver) Ensure(_ context.Context, p *provision.Pass[state.Credentials, []int]) error {
	p.Observed = []int{len(p.Spec.Username)}
	return nil
}

func (driver) Delete(context.Context, *provision.Pass[state.Credentials, []int]) (bool, error) {
	return true, nil
}

// table is the host's side of the resources.
type table struct {
	*store.Table[state.Credentials, []int]
	t *testing.T
}

func openTable(t *testing.T, s *store.Store) table {
	opened, err := store.Resources[state.Credentials, []int](s, kind)
	require.NoError(t, err)
	return table{opened, t}
}

func (b table) put(name, user string) state.Ref {
	b.t.Helper()
	ref, err := b.Put(b.t.Context(), store.Resource[state.Credentials]{Name: name, Spec: state.Credentials{Username: user}})
	require.NoError(b.t, err)
	return ref
}

func (b table) getRecord(ref state.Ref) state.Record[state.Credentials, []int] {
	b.t.Helper()
	record, found, err := b.Get(b.t.Context(), ref)
	require.NoError(b.t, err)
	require.True(b.t, found)
	return record
}

func (b table) requireLive(ref state.Ref) {
	b.t.Helper()
	record := b.getRecord(ref)
	require.False(b.t, record.Report.Stale, "the report is stale")
	require.Equal(b.t, record.Generation, record.Report.Generation)
	require.Equal(b.t, state.StatusActive, record.Report.Status.Value, record.Report.Status.Message)
	require.Equal(b.t, []int{len(record.Spec.Username)}, record.Report.Observed)
}

func (b table) requireStale(ref state.Ref) {
	b.t.Helper()
	require.True(b.t, b.getRecord(ref).Report.Stale, "the report is not stale")
}

// watcher records a watch in a bubble.
type watcher struct {
	mu     sync.Mutex
	events []string
	err    error
}

func startWatch(t *testing.T, watch reconcile.Watch[state.Ref]) *watcher {
	w := &watcher{}
	recorder := func(prefix string) func(state.Ref) {
		return func(ref state.Ref) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, prefix+ref.Name)
		}
	}
	go func() {
		err := watch(t.Context(), reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Listed: recorder("listed "), Changed: recorder("changed "), Removed: recorder("removed ")}))
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = err
	}()
	synctest.Wait()
	return w
}

func (w *watcher) getResult() ([]string, error) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.events, w.err
}

func (w *watcher) getError() error {
	_, err := w.getResult()
	return err
}
