package pgstore_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

const countTables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"

func refused(t *testing.T, url string, c store.Config, kind error, cause string) {
	t.Helper()
	_, err := pgstore.Open(t.Context(), url, c)
	require.ErrorIs(t, err, kind)
	require.ErrorContains(t, err, cause)
	require.Equal(t, errors.Is(kind, store.ErrUnavailable), errors.Is(err, store.ErrUnavailable))
	require.NotContains(t, fmt.Sprintf("%+v", err), "s3cret")
	if server != nil {
		require.NotContains(t, fmt.Sprintf("%+v", err), server.Password)
	}
}

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	// If one were let through, it would reach only an empty directory.
	nowhere := t.TempDir()
	t.Setenv("PGHOST", nowhere)
	for url, cause := range map[string]string{
		"":                                     "empty",
		" ":                                    "empty",
		"s3cret":                               "names no",
		"postgres://":                          "names no",
		"postgres://u:s3cret@/":                "names no",
		"mysql://u:s3cret@/db?a=b":             "names no",
		"password=s3cret":                      "names no",
		"postgres://u:s3cret@:port/db":         "port",
		"postgres://u:s3cret%zz@/db":           "parse",
		"postgres://:1/s3cret@/db":             "percent-encoded",
		"postgres://u:a@s3cret@/db":            "percent-encoded",
		"postgres://:1/db?a=s3cret@/db":        "percent-encoded",
		"dbname=db password = 's3cret":         "parse",
		"dbname=db password=a s3cret":          "parse",
		"dbname=db password=a s3cret user=u":   "parse",
		"dbname=db password=a s3cret!=u":       "malformed",
		"dbname=db user= password=s3cret":      "no value",
		"dbname=db port= password=s3cret":      "port",
		"dbname=db password = s3cret port=1e9": "port",
	} {
		t.Run(url, func(t *testing.T) { refused(t, url, store.Config{}, errors.NotValid, cause) })
	}
}

func TestServerThatRefusesIsNamedWithTheCause(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		refused(t, strings.Replace(url, server.Password, "s3cret", 1), store.Config{}, errors.Unauthorized, "authentication failed")
	})
	url := newDatabase(t)
	refused(t, strings.Replace(url, "/db", "/other", 1), store.Config{}, errors.NotFound, "does not exist")
	refused(t, strings.Replace(url, "=disable", "=perhaps", 1), store.Config{}, errors.NotValid, "sslmode")

	p := newProxy(t, url)
	p.Inject(pgtest.Silence)
	refused(t, p.URL+"&connect_timeout=1", store.Config{}, store.ErrUnavailable, "timeout")
	p.Close()
	refused(t, p.URL, store.Config{}, store.ErrUnavailable, "connection refused")
	refused(t, "dbname=db password=s3cret host="+t.TempDir(), store.Config{}, store.ErrUnavailable, "no such file")
}

func TestRefusedOpenChangesNothing(t *testing.T) {
	url := newDatabase(t)
	refused(t, url, store.Config{MustExist: true}, errors.NotFound, `model "default"`)
	refused(t, url, store.Config{Lease: 1}, errors.NotValid, "Lease")
	require.Equal(t, "0", query(t, url, countTables))

	open(t, url, named("a"))
	refused(t, url, store.Config{MustExist: true}, errors.NotFound, `model "default"`)
	refused(t, url, store.Config{Model: state.Model{Name: "a", UUID: state.NewUID()}}, errors.NotValid, `holds model "a"`)
	require.Equal(t, "1", query(t, url, "SELECT count(*) FROM chandler_commits"))
}

func TestNewerFormatIsRefusedEvenByAStoreThatIsOpen(t *testing.T) {
	url := newDatabase(t)
	s := open(t, url, store.Config{})
	query(t, url, "UPDATE chandler_format SET format = 4")
	refused(t, url, named("other"), errors.NotSupported, "format 4")
	_, err := s.AddApplication(t.Context(), store.Application{Name: "web"})
	require.ErrorIs(t, err, errors.NotSupported)
	require.Equal(t, "1", query(t, url, "SELECT count(*) FROM chandler_commits"))
}

func TestRoleNeedsToCreateOnlyOnce(t *testing.T) {
	url := newDatabase(t)
	guest, asGuest := createRole(t, url, "guest")

	refused(t, asGuest, store.Config{}, errors.Forbidden, "permission denied for schema public")
	require.Equal(t, "0", query(t, url, countTables))
	open(t, url, named("a"))
	refused(t, asGuest, store.Config{}, errors.Forbidden, "chandler_format")
	query(t, url, "GRANT SELECT ON chandler_format, chandler_commits, chandler_records TO "+guest)
	refused(t, asGuest, named("a"), errors.Forbidden, "INSERT on chandler_commits")
	query(t, url, "GRANT INSERT, DELETE ON chandler_commits, chandler_records TO "+guest+"; GRANT UPDATE ON chandler_records TO "+guest)
	add(t, open(t, asGuest, store.Config{}), "web")
}

func TestProcessesThatStartAtOnceGetOneModel(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		var starting sync.WaitGroup
		models := make([]state.Model, 6)
		for i := range models {
			starting.Go(func() {
				if s, err := pgstore.Open(t.Context(), url, store.Config{}); assert.NoError(t, err) {
					models[i] = s.Model()
					assert.NoError(t, s.Close())
				}
			})
		}
		starting.Wait()
		for _, m := range models {
			require.Equal(t, models[0], m)
		}
	})
}
