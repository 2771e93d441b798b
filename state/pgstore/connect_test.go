package pgstore_test

import (
	"context"
	"fmt"
	neturl "net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

func parseURL(t *testing.T, url string) *neturl.URL {
	parsed, err := neturl.Parse(url)
	require.NoError(t, err)
	return parsed
}

func TestPasswordFileIsReadForEachHostAtEachConnection(t *testing.T) {
	url := newDatabase(t)
	role, roleURL := createRole(t, url, "rotated")
	query(t, server.AsSuperuser(url), "GRANT "+pgtest.Role+" TO "+role)
	down, proxy := newProxy(t, roleURL), newProxy(t, roleURL)
	down.Inject(pgtest.Refuse)
	path := filepath.Join(t.TempDir(), "pgpass")
	t.Setenv("PGPASSFILE", path)
	writePassword := func(password string) {
		entries := fmt.Sprintf("*:%s:*:*:%s\n*:*:*:*:wrong\n", parseURL(t, proxy.URL).Port(), password)
		require.NoError(t, os.WriteFile(path, []byte(entries), 0o600))
	}
	writePassword("s3cret")
	s := open(t, strings.Replace(pgtest.JoinHosts(down.URL, proxy.URL), ":s3cret", "", 1), store.Config{})

	query(t, server.AsSuperuser(url), "ALTER ROLE "+role+" PASSWORD 'next'")
	proxy.Cut()
	_, err := s.Applications(t.Context())
	require.ErrorIs(t, err, store.ErrUnavailable)
	writePassword("next")
	add(t, s, "web")
}

func TestFileThatIsMissingAtAReconnectionIsAnOutage(t *testing.T) {
	proxy := newProxy(t, newDatabase(t))
	path := filepath.Join(t.TempDir(), "services")
	t.Setenv("PGSERVICEFILE", path)
	parsed := parseURL(t, proxy.URL)
	service := fmt.Appendf(nil, "[shop]\nhost=%s\nport=%s\ndbname=%s\nuser=%s\npassword=%s\n", parsed.Hostname(), parsed.Port(), parsed.Path[1:], pgtest.Role, server.Password)
	require.NoError(t, os.WriteFile(path, service, 0o600))
	s := open(t, "service=shop", store.Config{})

	require.NoError(t, os.Remove(path))
	proxy.Cut()
	_, err := s.Applications(t.Context())
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.NotErrorIs(t, err, errors.NotValid, "that kind would end Lead")
	require.NoError(t, os.WriteFile(path, service, 0o600))
	add(t, s, "web")
}

func TestCredentialsAreRequestedAtEachConnection(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	role, _ := createRole(t, url, "iam")
	query(t, server.AsSuperuser(url), "GRANT "+pgtest.Role+" TO "+role)
	var token atomic.Pointer[string]
	config := pgstore.DatabaseConfig{Credentials: func(_ context.Context, endpoint pgstore.Endpoint) (pgstore.Credentials, error) {
		assert.Equal(t, pgtest.Role, endpoint.User)
		if current := token.Load(); current != nil {
			return pgstore.Credentials{User: role, Password: state.NewSecret(*current)}, nil
		}
		return pgstore.Credentials{}, errors.NotSupportedf("token service")
	}}
	token.Store(new("s3cret"))
	proxy := newProxy(t, url)
	s, err := config.Open(t.Context(), proxy.URL, store.Config{})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()

	token.Store(nil)
	proxy.Cut()
	_, err = s.Applications(t.Context())
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.NotErrorIs(t, err, errors.NotSupported, "that kind would end Lead")
	require.ErrorContains(t, err, "token service")

	query(t, server.AsSuperuser(url), "ALTER ROLE "+role+" PASSWORD 'next'")
	token.Store(new("next"))
	add(t, s, "web")
}

func TestReconnectionStartsAtTheHostThatLastWorked(t *testing.T) {
	t.Parallel()
	url := newDatabase(t)
	first, second := newProxy(t, url), newProxy(t, url)
	first.Inject(pgtest.Silence)
	var attemptCount atomic.Int64
	config := pgstore.DatabaseConfig{Credentials: func(context.Context, pgstore.Endpoint) (pgstore.Credentials, error) {
		attemptCount.Add(1)
		return pgstore.Credentials{Password: state.NewSecret(server.Password)}, nil
	}}
	s, err := config.Open(t.Context(), pgtest.JoinHosts(first.URL, second.URL)+"&connect_timeout=3", store.Config{})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	require.EqualValues(t, 2, attemptCount.Load())
	second.Cut()
	add(t, s, "web")
	require.EqualValues(t, 3, attemptCount.Load())
}

func TestURLThatPsqlAcceptsWorks(t *testing.T) {
	url := newDatabase(t)
	parsed := parseURL(t, url)
	database, port := parsed.Path[1:], parsed.Port()
	keywords := fmt.Sprintf("user=%s password=%s dbname=%s port=%s", pgtest.Role, server.Password, database, port)
	role, roleURL := createRole(t, url, "symbols")
	query(t, server.AsSuperuser(url), fmt.Sprintf("GRANT %s TO %s; ALTER ROLE %[2]s PASSWORD 'a#b?c+d'", pgtest.Role, role))
	urls := []string{
		url + "&",
		strings.TrimSuffix(url, "sslmode=disable"),
		strings.TrimSuffix(url, "?sslmode=disable"),
		strings.Replace(roleURL, "s3cret", "a#b?c+d", 1),
		strings.Replace(url, "127.0.0.1", "db.invalid", 1) + "&hostaddr=127.0.0.1",
		keywords + " hostaddr=127.0.0.1",
		keywords + " host=a.invalid,b.invalid hostaddr=127.0.0.1,127.0.0.1",
		keywords + " host = '127.0.0.1' application_name=",
		keywords + " host=127.0.0.1 application_name = a=",
	}
	for _, parameters := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000",
		"gssencmode=disable&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres", "gssencmode=prefer",
		"sslmode=prefer&sslcompression=0&sslsni=1&ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=tlsv1.3",
		"client_encoding=auto", "client_encoding=LATIN1", "load_balance_hosts=random", "replication=false", "sslcrl=",
		"target_session_attrs=read-write", "target_session_attrs=prefer-standby", "connect_timeout=0",
		"application_name=me@example", "options=-c%20search_path%3Dpublic", "channel_binding=disable&require_auth=scram-sha-256",
	} {
		urls = append(urls, url+"&"+parameters)
	}
	for _, url := range urls {
		s, err := pgstore.Open(t.Context(), url, store.Config{})
		require.NoError(t, err, url)
		require.NoError(t, s.Close())
	}

	open(t, url+"&fallback_application_name=fallback", store.Config{})
	require.Equal(t, "1", query(t, url, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'fallback'"))
}

func TestUnsupportedParameterIsNotValidByName(t *testing.T) {
	url, missing := newDatabase(t), filepath.Join(t.TempDir(), "missing")
	for _, parameters := range []string{
		"gssencmode=require", "replication=database", "requirepeer=postgres", "requiressl=1", "sslcrl=s3cret", "sslcrldir=a", "sslkeylogfile=a",
		"scram_client_key=s3cret", "scram_server_key=s3cret", "oauth_issuer=a", "oauth_client_id=a", "oauth_client_secret=s3cret", "oauth_scope=a",
		"keepalives_idle=soon", "load_balance_hosts=1", "ssl_min_protocol_version=SSLv3", "ssl_max_protocol_version=TLSv1",
		"hostaddr=db.invalid", "hostaddr=127.0.0.1,127.0.0.1", "host=%40abstract", "connect_timeout=-1", "target_session_attrs=best",
		"channel_binding=maybe", "require_auth=guess", "service=missing&servicefile=" + missing,
		"sslrootcert=" + missing, "sslrootcert=" + missing + "&sslmode=require", "sslcert=" + missing + "&sslmode=require", "sslkey=" + missing + "&sslmode=require",
		"no_such_setting=1", "work_mem=plenty", "max_connections=1", "options=--no_such_setting%3D1", "options=stray",
	} {
		name, _, _ := strings.Cut(parameters, "=")
		t.Run(name, func(t *testing.T) { refused(t, url+"&"+parameters, store.Config{}, errors.NotValid, name) })
	}
	refused(t, pooled(t, url)+"&options=-cwork_mem%3D1MB", store.Config{}, errors.NotValid, "options")
}
