package main

import (
	"bytes"
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/internal/test/pgtest"
)

func TestMain(m *testing.M) {
	resyncInterval, settleTime = time.Second, time.Second
	goleak.VerifyTestMain(m)
}

const timeout = 2 * time.Minute

// fixture is a serving control plane on its own PostgreSQL and Redis.
type fixture struct {
	t                                    *testing.T
	adminURL, redisSocket, zoneDirectory string
}

func newFixture(t *testing.T) fixture {
	if _, err := exec.LookPath("redis-server"); err != nil {
		mounttest.Skip(t, "needs redis-server")
	}
	server := pgtest.New(t, "fsync=off")
	// The path of t.TempDir may be too long for a socket.
	directory, err := os.MkdirTemp("", "redis") //nolint:usetesting
	require.NoError(t, err)
	f := fixture{t, server.AsSuperuser(server.Database(t)), filepath.Join(directory, "socket"), t.TempDir()}
	cache := exec.CommandContext(t.Context(), "redis-server", "--port", "0", "--unixsocket", f.redisSocket, "--dir", directory, "--save", "")
	require.NoError(t, cache.Start())
	t.Cleanup(func() {
		_ = cache.Wait() // The end of the test's context has killed it.
		assert.NoError(t, os.RemoveAll(directory))
	})
	f.waitUntil("Redis listens", func() bool {
		_, err := os.Stat(f.redisSocket)
		return err == nil
	})
	t.Setenv("POSTGRES_URL", f.adminURL)
	t.Setenv("REDIS_URL", "unix://"+f.redisSocket)
	t.Setenv("ZONE_DIRECTORY", f.zoneDirectory)
	require.Empty(t, f.runCommand("list"))

	served := make(chan error, 1)
	go func() { served <- run(t.Context(), t.Output(), []string{"serve"}) }()
	t.Cleanup(func() { assert.NoError(t, <-served) })
	return f
}

func (f fixture) waitUntil(description string, isDone func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(timeout); !isDone(); time.Sleep(50 * time.Millisecond) {
		require.True(f.t, time.Now().Before(deadline), "timeout waiting until %s", description)
	}
}

func (f fixture) runCommand(args ...string) string {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), timeout)
	defer cancel()
	var output bytes.Buffer
	require.NoError(f.t, run(ctx, &output, append(args, "")))
	return output.String()
}

// runForVariables runs a command that prints an endpoint.
func (f fixture) runForVariables(args ...string) map[string]string {
	f.t.Helper()
	variables := map[string]string{}
	for line := range strings.FieldsSeq(f.runCommand(args...)) {
		name, value, _ := strings.Cut(line, "=")
		variables[name] = value
	}
	return variables
}

func (f fixture) query(url, sql string) string {
	f.t.Helper()
	result, err := pgtest.Query(url, sql)
	require.NoError(f.t, err)
	return result
}

func (f fixture) callRedis(user, password string, args ...any) error {
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: f.redisSocket, Username: user, Password: password})
	defer func() { assert.NoError(f.t, client.Close()) }()
	return client.Do(f.t.Context(), args...).Err()
}

func (f fixture) setKey(tenant map[string]string, key string) error {
	return f.callRedis(tenant["REDIS_USER"], tenant["REDIS_PASSWORD"], "SET", key, "value")
}

func (f fixture) listObjects() string {
	return f.query(f.adminURL, `SELECT coalesce(string_agg(name, ', ' ORDER BY name), '') FROM (
		SELECT 'database ' || datname AS name FROM pg_database UNION SELECT 'role ' || rolname FROM pg_roles) AS objects WHERE name LIKE '% tenant%'`)
}

func TestTenantsOnRealServers(t *testing.T) {
	f := newFixture(t)
	acme, other := f.runForVariables("add", "acme"), f.runForVariables("add", "other")
	f.query(acme["DATABASE_URL"], "CREATE TABLE orders AS SELECT 42 AS id")
	require.NoError(t, f.setKey(acme, "tenant_acme:key"))
	assert.ErrorContains(t, f.setKey(other, "tenant_acme:key"), "NOPERM")
	_, err := pgtest.Query(strings.Replace(other["DATABASE_URL"], "/tenant_other:", "/x:", 1), "SELECT 1")
	assert.ErrorContains(t, err, "password authentication failed")
	_, err = pgtest.Query(strings.TrimSuffix(other["DATABASE_URL"], "other")+"acme", "SELECT 1")
	assert.ErrorContains(t, err, "permission denied for database")
	entries, err := filepath.Glob(filepath.Join(f.zoneDirectory, "*"))
	require.NoError(t, err)
	assert.Len(t, entries, 2)
	f.waitUntil("both tenants are listed as active", func() bool { return f.runCommand("list") == "acme active\nother active\n" })
	assert.Equal(t, "no changes\n", f.runCommand("plan"))

	t.Log("A rotation replaces both passwords.")
	previous := acme
	acme = f.runForVariables("rotate", "acme")
	assert.Equal(t, "42", f.query(acme["DATABASE_URL"], "SELECT id FROM orders"))
	assert.NoError(t, f.setKey(acme, "tenant_acme:key"))
	_, err = pgtest.Query(previous["DATABASE_URL"], "SELECT 1")
	assert.ErrorContains(t, err, "password authentication failed")
	assert.ErrorContains(t, f.setKey(previous, "tenant_acme:key"), "WRONGPASS")

	t.Log("A dropped grant and a lost Redis user are repaired.")
	isWorking := func() bool {
		_, err := pgtest.Query(acme["DATABASE_URL"], "SELECT id FROM orders")
		return err == nil && f.setKey(acme, "tenant_acme:key") == nil
	}
	for _, statement := range []string{"REVOKE tenant_acme_owner FROM tenant_acme", "REVOKE CONNECT ON DATABASE tenant_acme FROM tenant_acme_owner"} {
		f.query(f.adminURL, statement)
		require.NoError(t, f.callRedis("", "", "ACL", "DELUSER", "tenant_acme"))
		f.waitUntil("the tenant can connect again", isWorking)
	}

	t.Log("In a pause, the plan shows drift.")
	f.runCommand("pause", "acme")
	f.waitUntil("no pass from before the pause repairs the grant", func() bool {
		f.query(f.adminURL, "REVOKE tenant_acme_owner FROM tenant_acme")
		return f.runCommand("plan") == "ensure  databases/acme  grant tenant_acme to its role alone\n"
	})

	t.Log("A retained database outlives its tenant, though no pass saw that spec before the removal.")
	f.runCommand("retain", "acme")
	f.runCommand("remove", "acme")
	f.runCommand("remove", "other")
	f.waitUntil("both tenants are gone", func() bool { return f.runCommand("list") == "" })
	assert.Equal(t, "database tenant_acme, role tenant_acme_owner", f.listObjects())
	assert.ErrorContains(t, f.setKey(acme, "tenant_acme:key"), "WRONGPASS")
	assert.NoFileExists(t, entries[0])
	assert.NoFileExists(t, entries[1])

	t.Log("A new tenant gets that database only by adopting it.")
	ctx, cancel := context.WithCancel(t.Context())
	added := make(chan error, 1)
	go func() { added <- run(ctx, t.Output(), []string{"add", "acme"}) }()
	f.waitUntil("the tenant shows the conflict", func() bool { return strings.Contains(f.runCommand("list"), "which can be adopted") })
	cancel()
	assert.ErrorIs(t, <-added, context.Canceled)
	acme = f.runForVariables("adopt", "acme")
	assert.Equal(t, "42", f.query(acme["DATABASE_URL"], "SELECT id FROM orders"))

	assert.ErrorContains(t, run(t.Context(), t.Output(), []string{"add", "a'b"}), "not valid")
	assert.ErrorContains(t, run(t.Context(), t.Output(), []string{"rotate", "other"}), "not found")
}

func TestAtMostFiftyLinesAreNotAboutTenants(t *testing.T) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "main.go", nil, 0)
	require.NoError(t, err)
	lineCount := 0
	for _, declaration := range file.Decls {
		if _, isFunction := declaration.(*ast.FuncDecl); isFunction {
			lineCount += files.Position(declaration.End()).Line - files.Position(declaration.Pos()).Line + 1
		}
	}
	assert.LessOrEqual(t, lineCount, 50)
}
