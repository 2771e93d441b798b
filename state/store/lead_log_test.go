package store_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state/store"
)

// leadLines collects a log, without its times.
type leadLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *leadLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, rest, _ := strings.Cut(strings.TrimSpace(string(line)), " level=")
	l.lines = append(l.lines, rest)
	return len(line), nil
}

// ofNextMinute returns the lines since the last call, a minute from now.
func (l *leadLines) ofNextMinute() (lines []string) {
	time.Sleep(time.Minute)
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, nil
	return lines
}

// leadWithLog runs Lead until the test ends, with work that fails while failing is set.
func leadWithLog(t *testing.T, link *sharedtest.Connection, failing *atomic.Bool) *leadLines {
	log := &leadLines{}
	s, err := store.OpenShared(t.Context(), link, store.Config{Replica: "b", Logger: slog.New(slog.NewTextHandler(log, nil))})
	require.NoError(t, err)
	var leading sync.WaitGroup
	leading.Go(func() {
		assert.NoError(t, s.Lead(t.Context(), func(ctx context.Context, _ *store.Store) error {
			if failing.Load() {
				return store.ErrUnavailable
			}
			<-ctx.Done()
			return ctx.Err()
		}))
	})
	t.Cleanup(func() {
		leading.Wait()
		assert.NoError(t, s.Close())
		assert.Empty(t, log.lines, "a clean stop is no loss")
	})
	return log
}

func TestLeadLogsEachWaitOnceAndEachChangeOfTheLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sharedtest.NewDatabase()
		stop := join(t, db, "a").campaign()
		synctest.Wait()
		link := db.Connect()
		link.RequireFaultsFire(t)
		log := leadWithLog(t, link, new(atomic.Bool))
		assert.Equal(t, []string{`INFO msg="waiting to lead" for="the lease that a holds"`}, log.ofNextMinute())

		stop()
		assert.Equal(t, []string{`INFO msg=leading term=2`}, log.ofNextMinute())

		link.Inject(sharedtest.Cut)
		assert.Equal(t, []string{
			`WARN msg="lost the lead" term=2`,
			`WARN msg="waiting to lead" for="the database" error="writing the heartbeat: the database is unavailable: the connection is cut"`,
		}, log.ofNextMinute())

		link.Inject(sharedtest.None)
		assert.Equal(t, []string{`INFO msg=leading term=3`}, log.ofNextMinute())
	})
}

func TestLeadLogsWorkThatKeepsFailingOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		failing.Store(true)
		log := leadWithLog(t, sharedtest.NewDatabase().Connect(), &failing)
		assert.Equal(t, []string{
			`INFO msg=leading term=1`,
			`WARN msg="waiting to lead" for="a term whose work does not fail" error="the database is unavailable"`,
		}, log.ofNextMinute())

		failing.Store(false)
		assert.Regexp(t, `^INFO msg=leading term=\d+$`, strings.Join(log.ofNextMinute(), "\n"))
	})
}
