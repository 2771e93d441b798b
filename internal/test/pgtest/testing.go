package pgtest

import (
	"errors"
	"testing"

	"github.com/chandler-go/chandler/internal/test/mounttest"
)

// New starts a server that ends with the test.
func New(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := Start(settings...)
	Check(t, err)
	t.Cleanup(func() { Check(t, s.Close()) })
	return s
}

// Standby is StartStandby for a test. The standby ends with the test.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	standby, err := s.StartStandby()
	Check(t, err)
	t.Cleanup(func() { Check(t, standby.Close()) })
	return standby
}

// Database is NewDatabase for a test.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	database, err := s.NewDatabase()
	Check(t, err)
	return database
}

// Check fails a test on an error. For [ErrNotInstalled] it skips the test instead,
// unless CHANDLER_NO_SKIP is set.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) {
		mounttest.Skip(t, "needs PostgreSQL and PgBouncer: "+err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}
