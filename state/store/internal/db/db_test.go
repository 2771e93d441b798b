package db

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type book struct{ Author string }

type fixture struct {
	Session
	books    *Table[string, book]
	byAuthor Groups[string, string, *book]
	// published has the keys that the change hook has received.
	published []string
}

func newFixture() *fixture {
	f := &fixture{byAuthor: Groups[string, string, *book]{}}
	f.DB = New(Config{CheckUpdate: func() error { return nil }})
	f.Hooks = Hooks{OnRunStart: func() {}, OnWriteEnd: func() {}, OnTermEnd: func() {}, OnLeaderChange: func() {}}
	f.books = f.NewTable(Schema[string, book]{
		Codec:   NewPackedCodec[string, book]("book"),
		Indexes: []Index[book]{f.byAuthor.NewIndex(func(b *book) (string, string, *book, bool) { return b.Author, "", b, true })},
		OnChange: func(changes []Change[string, book]) {
			for _, c := range changes {
				f.published = append(f.published, c.Key)
			}
		},
	})
	return f
}

func (f *fixture) putBook(title, author string) error {
	return f.Write(context.Background(), func() error {
		f.books.Put(title, &book{author})
		return nil
	})
}

func (f *fixture) openReplica(t *testing.T, connection *sharedtest.Connection) {
	member := membership.Start(connection, time.Minute)
	t.Cleanup(func() { assert.NoError(t, errors.Join(f.Close(), member.Close())) })
	_, err := f.OpenShared(t.Context(), member, "library", func(shared backend.Shared) backend.Shared { return shared })
	require.NoError(t, err)
}

func TestReadCannotPut(t *testing.T) {
	f := newFixture()
	require.NoError(t, f.Read(t.Context(), func() {
		assert.Panics(t, func() { f.books.Put("a", &book{}) })
	}))
	assert.Zero(t, f.books.Len())
}

func TestFailedWriteRestoresRowsAndIndexesAndRunsNoHook(t *testing.T) {
	f, failure := newFixture(), errors.New("refused")
	require.NoError(t, f.putBook("a", "first"))
	original := f.books.Get("a")

	require.ErrorIs(t, f.Write(t.Context(), func() error {
		f.books.Put("a", &book{"second"})
		f.books.Put("b", &book{"first"})
		return failure
	}), failure)
	assert.Same(t, original, f.books.Get("a"))
	assert.Equal(t, 1, f.books.Len())
	assert.Equal(t, Groups[string, string, *book]{"first": {"": original}}, f.byAuthor)
	assert.Equal(t, []string{"a"}, f.published)
}

func TestOtherReplicasCommitUpdatesIndexesAndRunsTheHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database, writer, follower := sharedtest.NewDatabase(), newFixture(), newFixture()
		for _, f := range []*fixture{writer, follower} {
			f.openReplica(t, database.Connect())
		}
		require.NoError(t, writer.putBook("a", "first"))
		require.NoError(t, follower.Read(t.Context(), func() {
			assert.Equal(t, Groups[string, string, *book]{"first": {"": {"first"}}}, follower.byAuthor)
			assert.Equal(t, []string{"a"}, follower.published)
		}))
	})
}

func TestClosedReplicaQueuesNoCall(t *testing.T) {
	f := newFixture()
	f.openReplica(t, sharedtest.NewDatabase().Connect())
	require.NoError(t, f.Close())
	require.ErrorIs(t, f.putBook("a", "first"), ErrClosed)
	require.Empty(t, f.writers.queue)
}

func TestCancelledQueuedWriteReturnsInTimeAndWritesNothing(t *testing.T) {
	for isProvisioner, expectedDelay := range map[bool]time.Duration{false: time.Millisecond, true: slowWriteDelay} {
		synctest.Test(t, func(t *testing.T) {
			f, connection := newFixture(), sharedtest.NewDatabase().Connect()
			f.openReplica(t, connection)
			connection.Inject(sharedtest.Freeze)
			go func() { assert.NoError(t, f.putBook("a", "first")) }()
			synctest.Sleep(slowWriteDelay / 2)

			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			session, start := Session{DB: f.DB, isProvisioner: isProvisioner, fence: func() error { return nil }}, time.Now()
			require.ErrorIs(t, session.Write(ctx, func() error {
				f.books.Put("b", &book{"second"})
				return nil
			}), context.DeadlineExceeded)
			assert.Equal(t, expectedDelay, time.Since(start))

			connection.Inject(sharedtest.None)
			assert.Equal(t, map[string]string{"a": "first"}, f.readAuthors(t))
		})
	}
}
