package pgstore_test

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

func TestStoreKeepsTheContracts(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		var models atomic.Int64
		storetest.RunAsLeader(t, func(t *testing.T) (*store.Store, error) {
			return pgstore.Open(t.Context(), url, named(fmt.Sprint("m", models.Add(1))))
		})
	})
}

func TestModelsInOneDatabaseShareNeitherRecordsNorLock(t *testing.T) {
	url := newDatabase(t)
	defer connect(t, url, pgstore.Limits{}).begin().Rollback(t.Context())
	a, b := open(t, url, named("a")), open(t, url, named("b"))
	inA, inB := add(t, a, "web"), add(t, b, "web")
	require.Equal(t, []state.Ref{inA}, applications(t, open(t, url, named("a"))))
	require.Equal(t, []state.Ref{inB}, applications(t, open(t, url, named("b"))))
	storetest.Lead(t, a)
	storetest.Lead(t, b)
	require.True(t, a.Leadership().Self && b.Leadership().Self)
}

func TestWritersTakeTurnsAndSeeTheLastCommit(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		var writers sync.WaitGroup
		for range 4 {
			c := connect(t, url, pgstore.Limits{})
			writers.Go(func() {
				for range 25 {
					tx, update, err := c.Begin(t.Context(), backend.Position{})
					if assert.NoError(t, err) {
						_, err = tx.Commit(t.Context(), records(put(strconv.Itoa(len(update.Records)))))
						assert.NoError(t, err)
					}
				}
			})
		}
		writers.Wait()
		require.Len(t, connect(t, url, pgstore.Limits{}).all(), 100)
	})
}

func TestAnyBytesComeBackUnchanged(t *testing.T) {
	c := connect(t, newDatabase(t), pgstore.Limits{})
	long := make([]byte, 20_000)
	_, _ = rand.Read(long)
	want := records(put(""), put("\x00"), put("\xff'\\"), put(`"\u0000"`), put(string(long)), put("x"),
		backend.Record{Kind: "thin", ID: "gx", Value: []byte{0}})
	c.commit(want...)
	require.ElementsMatch(t, want, c.all())
}

func TestReadGivesOnlyWhatHasChanged(t *testing.T) {
	c := connect(t, newDatabase(t), pgstore.Limits{})
	require.True(t, c.read(backend.Position{}).Whole)
	first := c.commit(put("a"), put("b"))
	last := c.commit(deletion("a"), put("c"))

	update := c.read(first)
	require.False(t, update.Whole)
	require.Equal(t, last, update.Position)
	require.ElementsMatch(t, records(deletion("a"), put("c")), update.Records)

	update = c.read(last)
	require.WithinDuration(t, time.Now(), update.Now, 10*time.Second)
	require.Equal(t, backend.Update{Position: last, Now: update.Now}, update)

	for _, foreign := range []backend.Position{{}, {Revision: 1, Token: first.Token + 1}, {Revision: 2, Token: first.Token}, {Revision: 3}} {
		update = c.read(foreign)
		require.True(t, update.Whole)
		require.Equal(t, foreign.Revision > 0, update.Diverged)
		require.ElementsMatch(t, records(put("b"), put("c")), update.Records)

		tx, locked, err := c.Begin(t.Context(), foreign)
		require.NoError(t, err)
		tx.Rollback(t.Context())
		require.Equal(t, update.Diverged, locked.Diverged)
	}
}

func TestBeginReadsEveryPage(t *testing.T) {
	bothWays(t, func(t *testing.T, url string) {
		c := connect(t, url, pgstore.Limits{})
		for _, count := range []int{254, 255, 256, 511, 4001} {
			since := c.at
			c.commit(many(count, 1)...)
			tx, update, err := c.Begin(t.Context(), since)
			require.NoError(t, err)
			tx.Rollback(t.Context())
			require.Equal(t, c.at, update.Position)
			require.Len(t, update.Records, count)
		}
	})
}

func TestTablesStayBoundedAndAForgottenPositionGetsEverything(t *testing.T) {
	url := newDatabase(t)
	c := connect(t, url, pgstore.Limits{History: 10})
	at := []backend.Position{c.commit(put("kept"), put("0"))}
	for i := range 50 {
		at = append(at, c.commit(deletion(strconv.Itoa(i)), put(strconv.Itoa(i+1))))
	}
	require.Equal(t, "11", query(t, url, "SELECT count(*) FROM chandler_commits"))
	require.Equal(t, "12", query(t, url, "SELECT count(*) FROM chandler_records WHERE model = 'default'"))

	oldest := c.read(at[40])
	require.False(t, oldest.Whole)
	require.Len(t, oldest.Records, 11)
	require.Contains(t, oldest.Records, deletion("40"))

	forgotten := c.read(at[39])
	require.True(t, forgotten.Whole)
	require.False(t, forgotten.Diverged)
	require.ElementsMatch(t, records(put("kept"), put("50")), forgotten.Records)
}
