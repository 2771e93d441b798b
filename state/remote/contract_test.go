package remote_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/state/valuecodec"
)

func openMemoryStore(*testing.T) (*store.Store, error) { return store.New(store.Config{}) }

// connect serves s on an in-memory network. Its timeouts never expire, since the suites run in real time.
func connect(t *testing.T, s *store.Store, url string, wrap func(http.RoundTripper) http.RoundTripper) storetest.States {
	handler, err := remote.NewHandler(remote.HandlerConfig{KeepAlive: time.Hour, Logger: discardLogger, Authorize: func(*http.Request) (remote.Grant, error) {
		return remote.Grant{Store: s, Agent: "agent", Provisioners: allProvisioners, Kinds: []string{kind}}, nil
	}})
	require.NoError(t, err)
	srv := httptest.NewTestServer(t, handler)
	srv.EnableHTTP2 = true
	transport := srv.Client().Transport
	if wrap != nil {
		transport = wrap(transport)
	}
	c, err := remote.NewClient(remote.ClientConfig{URLs: []string{url}, HTTPClient: &http.Client{Transport: transport}, ConnectTimeout: time.Hour, Logger: discardLogger})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return storetest.States{
		Units: c.Units(), Storage: c.Storage(), Firewall: c.Firewall(), ModelOperator: c.ModelOperator(), Resources: c.Resources[state.Credentials, []int](kind),
	}
}

const dropStaleVariable = "REMOTE_TEST_DROP_STALE"

func TestTransportKeepsTheContracts(t *testing.T) {
	var wrap func(http.RoundTripper) http.RoundTripper
	if os.Getenv(dropStaleVariable) != "" {
		wrap = func(next http.RoundTripper) http.RoundTripper { return staleDropper{next} }
	}
	storetest.RunThrough(t, openMemoryStore, func(t *testing.T, s *store.Store) storetest.States {
		return connect(t, s, "https://controller/any/prefix", wrap)
	})
}

// The leader takes the edits, and the agent uses a follower, over HTTP/1.1.
func TestTransportKeepsTheContractsOnAFollower(t *testing.T) {
	t.Parallel()
	var follower *store.Store
	storetest.RunThrough(t, func(t *testing.T) (*store.Store, error) {
		database := sharedtest.NewDatabase()
		follower = openReplica(t, database.Connect())
		leader := openReplica(t, database.Connect())
		return storehooks.Get[store.Store, store.Config]().NewHandle(storetest.Lead(t, leader), func() error { return nil }), nil
	}, func(t *testing.T, _ *store.Store) storetest.States {
		return connect(t, follower, "http://controller", nil)
	})
}

// staleDropper removes Stale from each reply.
type staleDropper struct{ http.RoundTripper }

func (d staleDropper) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := d.RoundTripper.RoundTrip(r)
	if err != nil || !isBatch(r) {
		return response, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	body, err := io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(regexp.MustCompile(`"([sS]tale)":true`).ReplaceAll(body, []byte(`"$1":false`))))
	return response, err
}

// A suite fails the test that runs it, so that test gets a process.
func TestSuitesFailATransportThatDropsStale(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.run", "^TestTransportKeepsTheContracts$//IsStale")
	cmd.Env = append(os.Environ(), dropStaleVariable+"=1", "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	require.Error(t, err)
	for _, suite := range []string{"units", "storage", "firewall", "modeloperator", "resources"} {
		assert.Contains(t, string(output), "--- FAIL: TestTransportKeepsTheContracts/"+suite+"/ReportIsStale")
	}
	assert.Contains(t, string(output), "--- FAIL: TestTransportKeepsTheContracts/storage/AttachmentIsStale")
}

// serveLine answers every batch with one line.
func serveLine(c client, line string) {
	c.link.intercept.Store(new(func(r *http.Request) (*http.Response, error) {
		if !isBatch(r) {
			return c.link.Transport.RoundTrip(r)
		}
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader([]byte(line)))}, nil
	}))
}

// The line is the format of protocol version v1. A new field of a record must be added to it.
func TestEveryFieldOfARecordCrossesTheTransport(t *testing.T) {
	c := newClient(t, "", newServer(t, newStore(t)))
	serveLine(c, `{"value":{"Ref":{"uid":"1","name":"web"},"Life":"dying","Generation":2,"Holds":["first"],
		"Spec":{"json":{"username":"root","password":""},"secrets":{"/password":"c2VjcmV0"}},
		"Report":{"Generation":1,"Status":{"value":"active"},"Observed":{"json":[4]},"SecretEnv":{"KEY":{"json":"","secrets":{"":"c2VjcmV0"}}},"Stale":true,"KeepObserved":true},
		"Paused":true,"Retain":true,"TraceParent":"00-trace","AddedByALaterRelease":1,
		"Needs":[{"Kind":"roles","Ref":{"uid":"2","name":"role"},"JSON":{"key":""},"Secrets":{"/key":{"json":"","secrets":{"":"c2VjcmV0"}}}}]}}`)
	record, found, err := c.resources.Get(t.Context(), state.Ref{})
	require.NoError(t, err)
	require.True(t, found)
	for _, value := range []any{record, record.Report, record.Needs[0]} {
		for field, fieldValue := range reflect.ValueOf(value).Fields() {
			assert.False(t, fieldValue.IsZero(), "%s was lost", field.Name)
		}
	}
	secret := state.NewSecret("secret")
	assert.Equal(t, []state.Secret{secret, secret, secret}, []state.Secret{record.Spec.Password, record.Report.SecretEnv["KEY"], record.Needs[0].Secrets["/key"]})
}

func TestAgentDecodesAndMigratesValues(t *testing.T) {
	ctx, s := t.Context(), newStore(t)
	c, logins := newClient(t, "", newServer(t, s)), openTable(t, s)
	ref := logins.put("web", "<root>")
	require.NoError(t, c.resources.Report(ctx, ref, state.Report[[]int]{Generation: 1, Observed: []int{1}}))

	mismatched := c.Resources[state.Credentials, string](kind)
	record, found, err := mismatched.Get(ctx, ref)
	decodeErr, isDecodeErr := errors.AsType[*state.DecodeError](err)
	require.True(t, isDecodeErr && found, "got %v", err)
	assert.NoError(t, decodeErr.Spec)
	assert.Equal(t, "<root>", record.Spec.Username)
	require.NoError(t, mismatched.Report(ctx, ref, state.Report[string]{Generation: 1, Status: state.Waiting("kept"), KeepObserved: true}))
	assert.Equal(t, []int{1}, logins.getRecord(ref).Report.Observed)

	migrated := c.Resources(kind, store.ResourceOptions[string, []int]{Version: 1, SpecMigrations: valuecodec.Migrations[string]{
		0: valuecodec.NewMigration(func(previous state.Credentials) (string, error) { return previous.Username, nil }),
	}})
	next, _, err := migrated.Get(ctx, ref)
	require.NoError(t, err)
	assert.Equal(t, "<root>", next.Spec)
	assert.Implements(t, (*provision.Holder)(nil), migrated)

	tooLarge := state.Report[[]int]{Generation: 1, Observed: slices.Repeat([]int{1 << 60}, store.MaxValue/16)}
	assert.ErrorIs(t, c.resources.Report(ctx, ref, tooLarge), errors.NotValid)
	_, _, err = c.Resources[string, string]("units").Get(ctx, ref)
	assert.ErrorIs(t, err, errors.NotValid)
}
