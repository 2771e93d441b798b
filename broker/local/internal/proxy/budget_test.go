//go:build linux || darwin

package proxy

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func budgetOf(descriptors int) *Budget { return NewBudget(func() int { return descriptors }) }

func echoFor(t *testing.T, share *Share) *Listener {
	l, _ := listenWith(t, func(c *Config) { c.Share = share }, serve(t, echo))
	return l
}

// flood makes n connections in turn, and returns those that were served.
func flood(t *testing.T, l *Listener, n int) (served []net.Conn) {
	for range n {
		// A reset may come so soon that the dial fails.
		if conn, err := tryDial(t, l); err == nil && ping(conn) == nil {
			served = append(served, conn)
		}
	}
	return served
}

func assertOnlyOldestLive(t *testing.T, conns []net.Conn, n int) {
	t.Helper()
	for _, conn := range conns[:n] {
		assert.NoError(t, ping(conn))
	}
	for _, conn := range conns[n:] {
		assertCut(t, conn)
	}
}

func TestLoneApplicationGetsAllTheRoomAndServesAgainAfterAFlood(t *testing.T) {
	var log strings.Builder
	l := echoFor(t, budgetOf(22).NewShare("web", slog.New(slog.NewTextHandler(&log, nil))))
	served := flood(t, l, 30)
	require.Len(t, served, 10)
	for _, conn := range served {
		require.NoError(t, conn.Close())
	}
	awaitSessions(t, l, 0)
	assert.Len(t, flood(t, l, 30), 10)

	l.Refuse()
	assert.Regexp(t, `^[^\n]*ulimit -n[^\n]*application=web[^\n]*\n$`, log.String())
}

func TestApplicationExposedDuringAFloodGetsAnEqualShare(t *testing.T) {
	budget := budgetOf(30)
	web := budget.NewShare("web", discard)
	first, second := echoFor(t, web), echoFor(t, web)
	webConns := append(flood(t, first, 8), flood(t, second, 20)...)
	require.Len(t, webConns, 13)

	dbConns := flood(t, echoFor(t, budget.NewShare("db", discard)), 20)
	require.Len(t, dbConns, 6)
	assert.Empty(t, append(flood(t, first, 5), flood(t, second, 5)...))
	assertOnlyOldestLive(t, webConns, 6)
	assertOnlyOldestLive(t, dbConns, 6)
}

func TestReservationTakesDescriptorsFromConnectionsUntilItIsReleased(t *testing.T) {
	budget := budgetOf(22)
	l := echoFor(t, budget.NewShare("web", discard))
	served := flood(t, l, 10)
	release := budget.Reserve(5)
	assertOnlyOldestLive(t, served, 7)
	assert.Empty(t, flood(t, l, 1))
	release()
	assert.Len(t, flood(t, l, 10), 3)

	budget.Reserve(1000)
	assertOnlyOldestLive(t, served, 0)
	assert.Empty(t, flood(t, l, 1))
}

func TestClosedListenerGivesBackAllThatItHad(t *testing.T) {
	budget := budgetOf(22)
	old := echoFor(t, budget.NewShare("old", discard))
	require.Len(t, flood(t, old, 10), 10)
	old.Close(ended(t))
	assert.Len(t, flood(t, echoFor(t, budget.NewShare("new", discard)), 20), 10)
}
