package pgstore_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestTablesFurtherAlongTheSearchPathAreNeitherUsedNorHidden(t *testing.T) {
	url := newDatabase(t)
	public := open(t, url, store.Config{})
	web := add(t, public, "web")
	query(t, url, `CREATE SCHEMA "Staging"`)
	both := url + `&search_path="Staging",public`
	for _, config := range []store.Config{{}, {MustExist: true}, named("other")} {
		refused(t, both, config, errors.NotValid, `set search_path to public to use those tables, or to "Staging" alone`)
	}
	require.Equal(t, "0", query(t, url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'Staging'"))

	db := add(t, open(t, url+`&search_path="Staging"`, store.Config{}), "db")
	staging := open(t, both, store.Config{})
	require.Equal(t, []state.Ref{db}, applications(t, staging))
	require.NoError(t, staging.SetApplications(t.Context(), nil))
	require.Equal(t, []state.Ref{web}, applications(t, public))

	query(t, url, `DROP SCHEMA "Staging" CASCADE`)
	require.ErrorIs(t, staging.SetApplications(t.Context(), nil), store.ErrUnavailable)
	require.Equal(t, []state.Ref{web}, applications(t, public))
}

func TestOpenStoreKeepsItsSchemaWhenAnEarlierOneAppears(t *testing.T) {
	url := newDatabase(t)
	s := open(t, url+"&search_path=staging,public", store.Config{})
	web := add(t, s, "web")
	query(t, url, "CREATE SCHEMA staging")
	open(t, url+"&search_path=staging", store.Config{})
	require.Equal(t, []state.Ref{web}, applications(t, s))
}

func TestSearchPathWithNoSchemaIsForbidden(t *testing.T) {
	refused(t, newDatabase(t)+"&search_path=missing", store.Config{}, errors.Forbidden, "no schema")
}
