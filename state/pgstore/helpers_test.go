package pgstore_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// server is shared by the tests that do not stop it.
var (
	server   *pgtest.Server
	noServer error
)

func TestMain(m *testing.M) {
	// Nothing may rely on the default isolation.
	server, noServer = pgtest.Start("fsync=off", "default_transaction_isolation=serializable", "max_connections=200")
	goleak.VerifyTestMain(withServer{m})
}

type withServer struct{ *testing.M }

func (m withServer) Run() int {
	code := m.M.Run()
	if server == nil {
		return code
	}
	if err := server.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

func newDatabase(t *testing.T) string {
	t.Helper()
	pgtest.Check(t, noServer)
	return server.Database(t)
}

func pooled(t *testing.T, url string) string {
	t.Helper()
	url, err := server.Pooled(url)
	pgtest.Check(t, err)
	return url
}

// bothWays runs a test on a new database, directly and behind PgBouncer.
func bothWays(t *testing.T, test func(t *testing.T, url string)) {
	t.Run("direct", func(t *testing.T) { test(t, newDatabase(t)) })
	t.Run("pooled", func(t *testing.T) { test(t, pooled(t, newDatabase(t))) })
}

func newProxy(t *testing.T, url string) *pgtest.Proxy {
	t.Helper()
	p, err := pgtest.NewProxy(url)
	require.NoError(t, err)
	p.RequireFaultsFire(t)
	t.Cleanup(p.Close)
	return p
}

func query(t *testing.T, url, sql string) string {
	t.Helper()
	value, err := pgtest.Query(url, sql)
	require.NoError(t, err)
	return value
}

func waitUntil(t *testing.T, condition func() bool, description string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", description)
	}
}

// startCall runs a call in a goroutine, and returns the channel of its result.
func startCall(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// createRole returns the name of a new login role, and the database's URL for that role.
func createRole(t *testing.T, url, prefix string) (name, roleURL string) {
	t.Helper()
	name = prefix + "_" + query(t, url, "SELECT current_database()")
	query(t, server.AsSuperuser(url), fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD 's3cret'", name))
	return name, strings.Replace(url, pgtest.Role+":"+server.Password, name+":s3cret", 1)
}

func named(model string) store.Config { return store.Config{Model: state.Model{Name: model}} }

func open(t *testing.T, url string, c store.Config) *store.Store {
	t.Helper()
	s, err := pgstore.Open(t.Context(), url, c)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func add(t *testing.T, s *store.Store, name string) state.Ref {
	t.Helper()
	ref, err := s.AddApplication(t.Context(), store.Application{Name: name})
	require.NoError(t, err)
	return ref
}

func applications(t *testing.T, s *store.Store) (refs []state.Ref) {
	t.Helper()
	all, err := s.Applications(t.Context())
	require.NoError(t, err)
	for _, app := range all {
		refs = append(refs, app.Ref)
	}
	return refs
}

// client drives a backend as a store would.
type client struct {
	backend.Shared
	database backend.Database
	t        *testing.T
	at       backend.Position
}

func connect(t *testing.T, url string, limits pgstore.Limits) *client {
	t.Helper()
	return connectToModel(t, url, store.DefaultModel, limits)
}

func connectToModel(t *testing.T, url, name string, limits pgstore.Limits) *client {
	t.Helper()
	b, err := pgstore.OpenBackend(t.Context(), url, limits)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return &client{Shared: b.OpenModel(name), database: b, t: t}
}

func (c *client) begin() backend.Tx {
	c.t.Helper()
	tx, update, err := c.Begin(c.t.Context(), c.at)
	require.NoError(c.t, err)
	c.at = update.Position
	return tx
}

func (c *client) commit(changes ...backend.Record) backend.Position {
	c.t.Helper()
	var err error
	c.at, err = c.begin().Commit(c.t.Context(), changes)
	require.NoError(c.t, err)
	return c.at
}

func (c *client) read(since backend.Position) backend.Update {
	c.t.Helper()
	update, err := c.Read(c.t.Context(), since)
	require.NoError(c.t, err)
	return update
}

func (c *client) all() []backend.Record {
	c.t.Helper()
	return c.read(backend.Position{}).Records
}

func put(id string) backend.Record { return backend.Record{Kind: "thing", ID: id, Value: []byte(id)} }

func many(count, size int) []backend.Record {
	all := make([]backend.Record, count)
	for i := range all {
		all[i] = backend.Record{Kind: "thing", ID: strconv.Itoa(i), Value: make([]byte, size)}
	}
	return all
}

func deletion(id string) backend.Record { return backend.Record{Kind: "thing", ID: id} }

func records(all ...backend.Record) []backend.Record { return all }
