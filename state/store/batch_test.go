package store_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestWriteCommitsRecordsOfAllKindsAtOnce(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		ctx := t.Context()
		obsolete := p.add("obsolete")
		p.stop()
		var web state.Ref
		build := func(b *store.Batch) error {
			web = b.PutApplication(needing("web", "db"))
			b.PutApplication(needing("db"))
			role := b.Put(p.objects, object{Name: "role", Owner: web, Required: true})
			b.Put(p.bundles, store.Resource[bundle]{Name: "t", Needs: listRefs(role)})
			b.Remove(obsolete)
			return nil
		}
		revision := p.disk.revision
		p.must(p.Write(ctx, build))
		assert.Equal(t, revision+1, p.disk.revision)
		assert.Equal(t, []string{"db", "objects role"}, p.get(web).Workload.StartAfter)
		assert.Equal(t, listRefs(p.find("db"), web), p.refs())
		p.must(p.Write(ctx, build))
		assert.Equal(t, revision+1, p.disk.revision, "a repetition changes nothing")

		for message, edit := range map[string]func(*store.Batch){
			"which is unknown":                    func(b *store.Batch) { b.PutApplication(needing("api", "cache")) },
			"needs make a cycle":                  func(b *store.Batch) { b.PutApplication(needing("db", "web")) },
			`cannot be removed while "web" needs`: func(b *store.Batch) { b.Remove(p.find("db")) },
			"both put and removed":                func(b *store.Batch) { b.Remove(b.PutApplication(needing("api"))) },
			"must be an application or":           func(b *store.Batch) { b.Remove(p.Model().Ref()) },
			"of the same store":                   func(b *store.Batch) { b.Put(table[string, int](newFixture(t), "dns"), object{Name: "a"}) },
		} {
			err := p.Write(ctx, func(b *store.Batch) error {
				b.Put(p.objects, object{Name: "valid"})
				edit(b)
				return nil
			})
			assert.ErrorIs(t, err, errors.NotValid, message)
			assert.ErrorContains(t, err, message)
		}
		assert.Equal(t, revision+1, p.disk.revision)
	})
}

func TestWriteStartsAgainIfARefThatItReturnedIsWrong(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		var concurrent state.Ref
		p.must(p.Write(t.Context(), func(b *store.Batch) error {
			role := b.Put(p.objects, object{Name: "role"})
			b.Put(p.objects, object{Name: "db", Needs: listRefs(role)})
			concurrent = p.put(object{Name: "role"})
			return nil
		}))
		assert.Equal(t, listRefs(concurrent), p.findResource("db").Needs)
	})
}

func TestUpdateOfAResourceLosesNoConcurrentEdit(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	counters, web := table[int, int](f, "counters"), f.add("web")
	resource := store.Resource[int]{Name: "a", Owner: web, Needs: listRefs(web), Labels: map[string]string{"a": "b"}, Retain: true}
	ref, err := counters.Put(ctx, resource)
	f.must(err)
	var group sync.WaitGroup
	for range 50 {
		group.Go(func() {
			assert.NoError(t, counters.Update(ctx, ref, func(r *store.Resource[int]) error {
				r.Spec++
				return nil
			}))
		})
	}
	group.Wait()
	assert.ErrorIs(t, counters.Update(ctx, ref, func(r *store.Resource[int]) error {
		r.Spec, r.Labels["a"] = 0, "edited"
		return errors.NotSupported
	}), errors.NotSupported)
	assert.ErrorContains(t, counters.Update(ctx, ref, func(r *store.Resource[int]) error {
		r.Name = "b"
		return nil
	}), "name cannot change")
	entries, err := counters.Select(ctx, store.Query{})
	f.must(err)
	resource.Spec = 50
	assert.Equal(t, resource, entries[0].Resource)

	f.must(counters.Remove(ctx, ref))
	assert.ErrorIs(t, counters.Update(ctx, ref, nil), errors.NotFound)
}

func TestSelectMatchesEveryFieldOfAQuery(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		owner := p.putBundle("t", bundle{Nested: true})
		gold, goldInEurope := map[string]string{"tier": "gold"}, map[string]string{"tier": "gold", "region": "eu"}
		p.put(object{Name: "a", Labels: goldInEurope, Owner: owner, Spec: "spec"})
		p.put(object{Name: "b", Labels: goldInEurope})
		p.put(object{Name: "b", Labels: map[string]string{"region": "eu"}})
		p.failCall("delete c")
		p.remove(p.put(object{Name: "c", Labels: gold}))
		p.put(object{Name: "c"})
		for range 2 {
			for expected, query := range map[string]store.Query{
				"a alive c dying ": {Labels: gold}, "a alive ": {Labels: goldInEurope}, "c dying c alive ": {Name: "c"},
				"c dying ": {Name: "c", Labels: gold}, "a alive t-db alive t-name alive t-role alive ": {Owner: owner}, "": {Name: "b", Owner: owner},
			} {
				entries, err := p.objects.Select(t.Context(), query)
				p.must(err)
				actual := ""
				for _, entry := range entries {
					actual += entry.Name + " " + string(entry.Life) + " "
				}
				assert.Equal(t, expected, actual)
			}
			p.restartHost()
		}
		entries, err := p.objects.Select(t.Context(), store.Query{Name: "a"})
		p.must(err)
		assert.Equal(t, "spec", entries[0].Observed)
		assert.Equal(t, state.StatusActive, entries[0].Status.Value)
		_, err = p.objects.Select(t.Context(), store.Query{Owner: state.Ref{Name: "t"}})
		assert.ErrorIs(t, err, errors.NotValid)
	})
}

func TestWatchStatusNamesWhatAReportChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		dns := table[string, int](f, "dns")
		owner := f.putHeld(dns, "owner", state.Ref{})
		need := f.putHeld(dns, "need", owner)
		f.putHeld(dns, "sibling", owner)
		user, err := dns.Put(ctx, object{Name: "user", Needs: listRefs(need)})
		f.must(err)
		takeEvents, takeOtherEvents := events(t, dns.WatchStatus), events(t, table[int, int](f, "others").WatchStatus)
		assert.Len(t, takeEvents(), 4)
		f.reportResource(dns, need, state.StatusActive, "")
		assert.Equal(t, []string{"changed need", "changed owner", "changed user"}, slices.Compact(takeEvents()))
		f.reportResource(dns, user, state.StatusActive, "")
		takeEvents()
		f.reportResource(dns, need, state.StatusError, "failed")
		assert.Equal(t, []string{"changed need", "changed owner"}, slices.Compact(takeEvents()), "an active user does not wait")
		f.must(dns.Remove(ctx, user))
		assert.Equal(t, []string{"removed user"}, takeEvents())
		assert.Empty(t, takeOtherEvents())
	})
}

func TestTwoReplicasLoseNoUpdateAndSeeTheSameStatuses(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		ctx := t.Context()
		onA, onB := table[int, int](a.fixture, "counters"), table[int, int](b.fixture, "counters")
		owner, err := onA.Put(ctx, store.Resource[int]{Name: "owner"})
		a.must(err)
		child, err := onB.Put(ctx, store.Resource[int]{Name: "child", Owner: owner})
		a.must(err)
		var group sync.WaitGroup
		for _, counters := range []*store.Table[int, int]{onA, onB} {
			group.Go(func() {
				for range 100 {
					assert.NoError(t, counters.Update(ctx, child, func(r *store.Resource[int]) error {
						r.Spec++
						return nil
					}))
				}
			})
		}
		group.Wait()
		entries, err := onB.Select(ctx, store.Query{Owner: owner})
		a.must(err)
		assert.Equal(t, 200, entries[0].Spec)

		onLeader, active := table[int, int](a.lead().fixture, "counters"), state.Status{Value: state.StatusActive}
		live := begin(func() error { return onB.WaitLive(ctx, owner) })
		a.must(onLeader.Report(ctx, owner, state.Report[int]{Generation: 1, Status: active}))
		synctest.Sleep(time.Second)
		assert.Empty(t, live)
		a.must(onLeader.Report(ctx, child, state.Report[int]{Generation: 201, Status: active}))
		a.must(<-live)
	})
}
