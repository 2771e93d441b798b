package store_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/state/valuecodec"
)

type bucketV0 struct {
	Region string
	Days   int
	Token  state.Secret
}

type bucket struct {
	Region         string
	RetentionHours int
	Token          state.Secret
}

func openBuckets(records *store.Store) (*store.Table[bucket, string], error) {
	return store.Resources(records, "buckets", store.ResourceOptions[bucket, string]{
		Validate: func(previous *bucket, next bucket) error {
			if previous != nil && previous.Region != next.Region {
				return fmt.Errorf("the region cannot change from %q", previous.Region)
			}
			return nil
		},
		Version: 1,
		SpecMigrations: valuecodec.Migrations[bucket]{
			0: valuecodec.NewMigration(func(old bucketV0) (bucket, error) {
				return bucket{Region: old.Region, RetentionHours: 24 * old.Days, Token: old.Token}, nil
			}),
		},
	})
}

func putSpec[S, O any](f fixture, t *store.Table[S, O], spec S) state.Ref {
	f.t.Helper()
	ref, err := t.Put(f.t.Context(), store.Resource[S]{Name: "logs", Spec: spec})
	f.must(err)
	return ref
}

func getRecord[S, O any](f fixture, t *store.Table[S, O], ref state.Ref) state.Record[S, O] {
	f.t.Helper()
	record, found, err := t.Get(f.t.Context(), ref)
	f.must(err)
	require.True(f.t, found)
	return record
}

func TestKindRefusesAChangeOfSpec(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	buckets, err := openBuckets(f.Store)
	f.must(err)
	ref := putSpec(f, buckets, bucket{Region: "north"})
	putSpec(f, buckets, bucket{Region: "north", RetentionHours: 1})

	revision := f.disk.revision
	for _, handle := range []*store.Table[bucket, string]{buckets, table[bucket, string](f, "buckets")} {
		_, err = handle.PutAll(ctx, []store.Resource[bucket]{{Name: "other"}, {Name: "logs", Spec: bucket{Region: "south"}}})
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, `the region cannot change from "north"`)
	}
	assert.Equal(t, revision, f.disk.revision)

	f.must(buckets.Hold(ctx, ref, "buckets"))
	f.must(buckets.Remove(ctx, ref))
	assert.NotEqual(t, ref, putSpec(f, buckets, bucket{Region: "south"}), "a replacement has no previous spec")
}

func TestRenamedFieldIsAnErrorUntilAMigrationIsGiven(t *testing.T) {
	f, ctx, token := newFixture(t), t.Context(), state.NewSecret("hunter2")
	ref := putSpec(f, table[bucketV0, string](f, "buckets"), bucketV0{"north", 2, token})

	record, found, err := table[bucket, string](f.reopen(), "buckets").Get(ctx, ref)
	assert.ErrorAs(t, err, new(*state.DecodeError))
	assert.ErrorContains(t, err, `unknown field "/Days"`)
	assert.True(t, found)
	assert.Equal(t, bucket{Region: "north", Token: token}, record.Spec)

	f = f.reopen()
	buckets, err := openBuckets(f.Store)
	f.must(err)
	migrated := bucket{"north", 48, token}
	assert.Equal(t, migrated, getRecord(f, buckets, ref).Spec)
	_, err = buckets.Put(ctx, store.Resource[bucket]{Name: "logs", Spec: bucket{Region: "south"}})
	assert.ErrorContains(t, err, `from "north"`)
	putSpec(f, buckets, migrated)

	// The Put stored the value at version 1, so it needs no migration any more.
	buckets, err = store.Resources(f.reopen().Store, "buckets", store.ResourceOptions[bucket, string]{Version: 1})
	f.must(err)
	record = getRecord(f, buckets, ref)
	assert.Equal(t, migrated, record.Spec)
	assert.EqualValues(t, 1, record.Generation)

	_, _, err = table[bucket, string](f.reopen(), "buckets").Get(ctx, ref)
	assert.ErrorContains(t, err, "its version is 1, and the latest that this program supports is 0")
}

func TestFailedMigrationIsADecodeError(t *testing.T) {
	f := newFixture(t)
	counters := table[int, int](f, "counters")
	ref := putSpec(f, counters, 1)
	f.must(counters.Report(t.Context(), ref, state.Report[int]{Generation: 1, Observed: 2}))
	counters, err := store.Resources(f.reopen().Store, "counters", store.ResourceOptions[int, int]{
		Version:            1,
		SpecMigrations:     valuecodec.Migrations[int]{0: func(valuecodec.Value) (int, error) { return 0, errors.New("no such unit") }},
		ObservedMigrations: valuecodec.Migrations[int]{0: func(valuecodec.Value) (int, error) { panic("index out of range") }},
	})
	f.must(err)
	_, _, err = counters.Get(t.Context(), ref)
	var decodeErr *state.DecodeError
	require.ErrorAs(t, err, &decodeErr)
	assert.EqualError(t, decodeErr.Spec, "migrating from version 0 to 1: no such unit")
	assert.ErrorContains(t, decodeErr.Observed, "index out of range")
}

func TestInvalidResourceOptionsAreRefused(t *testing.T) {
	type options = store.ResourceOptions[int, int]
	f := newFixture(t)
	table[int, int](f, "counters")
	for expected, given := range map[string][]options{
		"must not be negative":     {{Version: -1}},
		"before Version 1":         {{Version: 1, SpecMigrations: valuecodec.Migrations[int]{1: nil}}},
		"must not be nil":          {{Version: 1, ObservedMigrations: valuecodec.Migrations[int]{0: nil}}},
		"at most one":              {{}, {}},
		"[int int] at version 0, ": {{Version: 1}},
	} {
		_, err := store.Resources(f.Store, "counters", given...)
		assert.ErrorIs(t, err, errors.NotValid, expected)
		assert.ErrorContains(t, err, expected)
	}
}

func TestPutRepairsValuesThatNoLongerDecode(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	texts := table[string, string](f, "things")
	ref := putSpec(f, texts, "7")
	f.must(texts.Report(ctx, ref, state.Report[string]{Generation: 1, Observed: "cloud-id"}))

	f = f.reopen()
	numbers := table[int, int](f, "things")
	putSpec(f, numbers, 7)
	failure := state.Report[int]{Generation: 2, Status: state.Status{Value: state.StatusError}, KeepObserved: true}
	f.must(numbers.Report(ctx, ref, failure))
	assert.Equal(t, "cloud-id", getRecord(f, table[int, string](f.reopen(), "things"), ref).Report.Observed)

	putSpec(f, numbers, 7)
	record, _, err := numbers.Get(ctx, ref)
	assert.ErrorContains(t, err, "the stored Observed does not decode")
	assert.EqualValues(t, 3, record.Generation, "an equal spec asks the provisioner to discard Observed")

	failure.Generation, failure.KeepObserved = 3, false
	f.must(numbers.Report(ctx, ref, failure))
	putSpec(f, numbers, 7)
	assert.EqualValues(t, 3, getRecord(f, numbers, ref).Generation)
}

func TestDeeplyNestedSpecIsRefusedBeforeItsCommit(t *testing.T) {
	f := newFixture(t)
	documents := table[json.RawMessage, int](f, "documents")
	nest := func(depth int) json.RawMessage {
		return []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))
	}
	for _, depth := range []int{valuecodec.MaxDepth + 1, 9_998, 9_999, 20_000} {
		_, err := documents.Put(t.Context(), store.Resource[json.RawMessage]{Name: "logs", Spec: nest(depth)})
		assert.ErrorIs(t, err, errors.NotValid, depth)
	}
	ref := putSpec(f, documents, nest(valuecodec.MaxDepth))
	var backup strings.Builder
	f.must(f.Backup(t.Context(), &backup))
	restored, err := store.Restore(strings.NewReader(backup.String()), store.Config{})
	f.must(err)
	f.Store = restored
	assert.Equal(t, nest(valuecodec.MaxDepth), getRecord(f, table[json.RawMessage, int](f, "documents"), ref).Spec)
}

func TestPutThatWouldDropTheOwnerIsRefused(t *testing.T) {
	f := newFixture(t)
	dns, web := table[string, int](f, "dns"), f.add("web")
	ref := f.putHeld(dns, "web.example", web)
	revision := f.disk.revision
	_, err := dns.Put(t.Context(), store.Resource[string]{Name: ref.Name, Spec: getRecord(f, dns, ref).Spec})
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, "Owner")
	assert.Equal(t, revision, f.disk.revision)
	assert.Equal(t, ref, f.putHeld(dns, "web.example", f.add("api")), "another owner is allowed")
}
