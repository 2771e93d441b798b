package store_test

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// certificate is a kind of record that the store has no code for.
type certificate struct {
	state.Ref
	Authority            string
	Owner                state.UID
	Life                 state.Life
	Queued               bool
	Holds                []state.Hold
	Generation, Reported state.Generation
}

// newCertificateSchema is the kind's whole declaration.
func newCertificateSchema() record.Schema[certificate] {
	role := &record.Role[certificate]{
		Provisioner: "issuer",
		Holds:       func(c *certificate) *[]state.Hold { return &c.Holds },
		Generations: func(c *certificate) (_, _ state.Generation) { return c.Generation, c.Reported },
	}
	return record.Schema[certificate]{
		Table: db.Schema[state.UID, certificate]{Codec: db.NewCodec[state.UID, certificate]("certificate")},
		Roles: []*record.Role[certificate]{role},
		Header: func(c *certificate) record.Header {
			return record.Header{Ref: c.Ref, Namespace: c.Authority, Owner: c.Owner, Life: &c.Life, Queued: &c.Queued}
		},
	}
}

func declareCertificates(engine *record.Engine, session db.Session, schema record.Schema[certificate]) record.View[certificate] {
	return record.View[certificate]{Session: session, Role: schema.Roles[0], Kind: engine.Declare(schema)}
}

type certificateFixture struct {
	fixture
	certificates record.View[certificate]
}

func openWithCertificates(t *testing.T, d *disk) (f certificateFixture) {
	s, err := store.OpenWithKind(d, func(engine *record.Engine, session db.Session) {
		f.certificates = declareCertificates(engine, session, newCertificateSchema())
	})
	require.NoError(t, err)
	f.fixture = fixture{Store: s, t: t, disk: d}
	return f
}

func (f certificateFixture) addCertificate(name string, owner state.Ref) (state.Ref, error) {
	row := &certificate{UID: state.NewUID(), Name: name, Owner: owner.UID, Generation: 1}
	return row.Ref, f.certificates.Session.Write(f.t.Context(), func() error { return f.certificates.Kind.Add(row) })
}

func (f certificateFixture) addHeldCertificate(name string, owner state.Ref) state.Ref {
	ref, err := f.addCertificate(name, owner)
	f.must(err)
	f.must(f.certificates.Hold(f.t.Context(), ref, ref.UID, "issuer"))
	return ref
}

func (f certificateFixture) reportGeneration(ref state.Ref, generation state.Generation) error {
	return f.certificates.Report(f.t.Context(), ref, generation, false, func(c *certificate) bool {
		changed := c.Reported != generation
		c.Reported = generation
		return changed
	})
}

func (f certificateFixture) getCertificate(ref state.Ref) (row certificate, isStale bool) {
	row, found, err := f.certificates.Get(f.t.Context(), ref, func(c *certificate) certificate {
		isStale = f.certificates.Role.IsStale(c.UID)
		return *c
	})
	f.must(err)
	require.True(f.t, found)
	return row, isStale
}

func TestDeclaredKindHasReportsStalenessAndBackups(t *testing.T) {
	f := openWithCertificates(t, newDisk())
	ref := f.addHeldCertificate("www", state.Ref{})
	assert.ErrorIs(t, f.reportGeneration(ref, 2), errors.NotValid)
	f.must(f.reportGeneration(ref, 1))
	f.must(f.reportGeneration(ref, 0))

	f = openWithCertificates(t, f.disk)
	row, isStale := f.getCertificate(ref)
	assert.Equal(t, certificate{Ref: ref, Life: state.Alive, Holds: []state.Hold{"issuer"}, Generation: 1, Reported: 1}, row)
	assert.True(t, isStale)
	revision := f.disk.revision
	f.must(f.reportGeneration(ref, 1))
	_, isStale = f.getCertificate(ref)
	assert.False(t, isStale)
	assert.Equal(t, revision, f.disk.revision, "a confirmation stores nothing")

	var backup bytes.Buffer
	f.must(f.Backup(t.Context(), &backup))
	assert.Contains(t, backup.String(), `{"kind":"certificate","id":"`+string(ref.UID))
}

func TestDeclaredKindHasOwnershipSuccessionAndWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := openWithCertificates(t, newDisk()), t.Context()
		takeEvents, web := events(t, f.certificates.Watch), f.add("web")
		first := f.addHeldCertificate("www", web)
		f.must(f.reportGeneration(first, 1))
		assert.Equal(t, []string{"changed www"}, takeEvents(), "a hold or a report wakes no provisioner")
		_, err := f.addCertificate("www", state.Ref{})
		assert.ErrorIs(t, err, errors.AlreadyExists)

		f.must(f.RemoveApplication(ctx, web))
		assert.ErrorIs(t, f.certificates.Hold(ctx, first, first.UID, "other"), state.ErrNotAlive)
		assert.Equal(t, state.Dead, f.get(web).Life, "the owner is deleted last")
		second, err := f.addCertificate("www", state.Ref{})
		f.must(err)
		assert.ErrorIs(t, f.certificates.Hold(ctx, second, second.UID, "issuer"), errors.NotFound, "a successor is hidden")
		assert.Equal(t, []string{"changed www"}, takeEvents())

		removed := begin(func() error { return f.WaitRemoved(ctx, web) })
		assert.Empty(t, removed)
		f.must(f.certificates.LiftHold(ctx, first, first.UID, "issuer"))
		f.must(<-removed)
		assert.Equal(t, []string{"changed www", "removed www"}, takeEvents())
		f.must(f.certificates.Hold(ctx, second, second.UID, "issuer"))
	})
}

func TestDeclaredKindIsRemovedWithTheModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := openWithCertificates(t, newDisk()), t.Context()
		ref := f.addHeldCertificate("www", state.Ref{})
		f.must(f.RemoveModel(ctx))
		_, err := f.addCertificate("api", state.Ref{})
		assert.ErrorIs(t, err, state.ErrNotAlive)

		removed := begin(func() error { return f.WaitRemoved(ctx, f.Model().Ref()) })
		assert.Empty(t, removed)
		f.must(f.ForceHoldOff(ctx, ref, "issuer"))
		f.must(<-removed)
		assert.Len(t, f.disk.records, 1, "only the model's record remains")
	})
}

func TestWatchAndStalenessVisitOnlyTheirNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var visitCount int
		var view record.View[certificate]
		_, err := store.OpenWithKind(newDisk(), func(engine *record.Engine, session db.Session) {
			schema := newCertificateSchema()
			getHeader := schema.Header
			schema.Header = func(c *certificate) record.Header {
				if c.Authority == "other" {
					visitCount++
				}
				return getHeader(c)
			}
			view = declareCertificates(engine, session, schema)
		})
		require.NoError(t, err)
		for _, authority := range []string{"own", "other"} {
			require.NoError(t, view.Session.Write(t.Context(), func() error {
				return view.Kind.In(authority).Add(&certificate{UID: state.NewUID(), Name: authority, Authority: authority})
			}))
		}
		own := view.Kind.In("own")
		visitCount = 0
		assert.Contains(t, events(t, own.WatchStatus)(), "listed own")
		require.NoError(t, view.Session.Write(t.Context(), func() error {
			own.MarkStale(view.Role, nil)
			return nil
		}))
		assert.Zero(t, visitCount)
	})
}
