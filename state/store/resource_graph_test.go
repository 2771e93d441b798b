package store_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func listRefs(refs ...state.Ref) []state.Ref { return refs }

func TestResourceStartsAfterItsNeedsAndFollowsTheirOutputs(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		repair := p.failCall("ensure role")
		role := p.put(object{Name: "role", Spec: "r1"})
		db := p.put(object{Name: "db", Spec: "db", Needs: listRefs(role)})
		p.put(object{Name: "grant", Spec: "grant", Needs: listRefs(db)})
		assert.Equal(t, "waiting: waiting for objects role", p.getStatus("db"))
		assert.Empty(t, p.findResource("db").Holds)
		repair()
		assert.Equal(t, []string{"ensure role", "ensure db", "ensure grant"}, p.takeCalls())

		p.put(object{Name: "role", Spec: "r2"})
		assert.Equal(t, []string{"ensure role", "ensure db", "ensure grant"}, p.takeCalls())
		assert.Equal(t, "grant+db+r2", p.getCloud()["grant"])

		p.must(p.Pause(t.Context(), role))
		p.must(p.Resume(t.Context(), role))
		assert.Equal(t, []string{"ensure role"}, p.takeCalls(), "an unchanged output wakes no user")

		revision := p.disk.revision
		p.restartHost()
		assert.Equal(t, []string{"ensure role", "ensure db", "ensure grant"}, p.takeCalls(), "a stale report is not proof")
		assert.Equal(t, revision, p.disk.revision)
	})
}

func TestNeedOutputKeepsItsSecretsAndItsType(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	logins, dns := table[string, login](f, "logins"), table[string, int](f, "dns")
	need, err := logins.Put(ctx, store.Resource[string]{Name: "a"})
	f.must(err)
	web := f.add("web")
	user, err := dns.Put(ctx, store.Resource[string]{Name: "b", Needs: listRefs(need, web)})
	f.must(err)
	f.must(dns.Hold(ctx, user, "dns"))
	active := state.Status{Value: state.StatusActive}
	f.must(logins.Report(ctx, need, state.Report[login]{Generation: 1, Status: active, Observed: login{state.NewSecret("hunter2")}}))
	record, _, err := dns.Get(ctx, user)
	f.must(err)
	assert.True(t, record.Paused, "web is not active")

	f.must(f.Units().ReportWorkload(ctx, web, state.WorkloadReport{Generation: 1, Status: active, Addresses: []string{"10.0.0.1"}}))
	record, _, err = table[string, int](f.reopen(), "dns").Get(ctx, user)
	f.must(err)
	assert.False(t, record.Paused)
	assert.EqualValues(t, 3, record.Generation, "each new output starts a generation")
	assert.NotContains(t, fmt.Sprintf("%s %+v", record.Needs[0].JSON, record), "hunter2")
	output, err := provision.DecodeNeed[login](record.Needs, "logins")
	f.must(err)
	assert.Equal(t, "hunter2", output.Password.Reveal())
	app, err := provision.DecodeNeed[state.ApplicationOutput](record.Needs, state.ApplicationKind)
	f.must(err)
	assert.Equal(t, []string{"10.0.0.1"}, app.Addresses)

	_, err = provision.DecodeNeed[int](record.Needs, "logins")
	assert.ErrorIs(t, err, errors.NotValid)
	_, err = provision.DecodeNeed[login](record.Needs, "roles")
	assert.ErrorContains(t, err, `must have one need of kind "roles", and has 0`)
}

func TestRemovalOfANeedIsPendingAndCanBeCancelled(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		role := p.put(object{Name: "role"})
		p.put(object{Name: "password", Owner: role})
		db := p.put(object{Name: "db", Needs: listRefs(role)})
		p.remove(role)
		p.takeCalls()
		p.restartHost()
		assert.ElementsMatch(t, []string{"ensure role", "ensure password", "ensure db"}, p.takeCalls())
		assert.Equal(t, "waiting: removing: waiting for objects db to stop using it", p.getStatus("role"))
		assert.Equal(t, state.Dying, p.findResource("role").Life)
		p.put(object{Name: "db", Spec: "edited", Needs: listRefs(role)})

		assert.Equal(t, role, p.put(object{Name: "role"}))
		assert.Equal(t, "active", p.getStatus("role"))
		p.remove(role, db)
		assert.Equal(t, []string{"delete db", "delete password", "delete role"}, p.takeDeletions())
		p.requireNoRecords()
	})
}

func TestDroppedNeedStaysUntilItsUserIsActiveWithoutIt(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		previous, next := p.put(object{Name: "previous"}), p.put(object{Name: "next"})
		p.put(object{Name: "db", Needs: listRefs(previous)})
		repair := p.failCall("ensure db")
		p.put(object{Name: "db", Needs: listRefs(next)})
		p.remove(previous)
		assert.Empty(t, p.takeDeletions())
		repair()
		assert.Equal(t, []string{"ensure db", "delete previous"}, p.takeCalls())
	})
}

func TestResourcesWhoseFormerNeedsMakeACycleBothGo(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		b := p.put(object{Name: "b"})
		a := p.put(object{Name: "a", Needs: listRefs(b)})
		p.failCall("ensure a")
		p.put(object{Name: "a"})
		p.put(object{Name: "b", Needs: listRefs(a)})
		p.remove(b)
		p.remove(a)
		assert.Equal(t, []string{"delete b", "delete a"}, p.takeDeletions())
	})
}

func TestOwnerIsDeletedAfterWhatItOwnsAndBeforeWhatItNeeds(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		network := p.put(object{Name: "network"})
		server := p.put(object{Name: "server", Needs: listRefs(network)})
		db := p.put(object{Name: "db", Owner: server, Needs: listRefs(server)})
		repairEnsure := p.failCall("ensure table")
		p.put(object{Name: "table", Owner: db})
		assert.Equal(t, "error: objects db: objects table: cannot ensure table", p.getStatus("server"))
		live := begin(func() error { return p.objects.WaitLive(t.Context(), server) })
		assert.Empty(t, live)
		repairEnsure()
		p.must(<-live)

		repairDelete := p.failCall("delete table")
		p.remove(network, server)
		assert.Equal(t, "error: objects db: objects table: cannot delete table", p.getStatus("server"))
		p.restartHost()
		assert.Empty(t, p.takeDeletions())
		repairDelete()
		assert.Equal(t, []string{"delete table", "delete db", "delete server", "delete network"}, p.takeDeletions())
		p.requireNoRecords()
	})
}

func TestOwnersWhoseUsersWaitForTheirChildrenAreRemoved(t *testing.T) {
	for name, build := range map[string]func(p *plane) []state.Ref{
		"through a chain": func(p *plane) []state.Ref {
			owner := p.put(object{Name: "owner"})
			first := p.put(object{Name: "first", Needs: listRefs(owner)})
			second := p.put(object{Name: "second", Needs: listRefs(first)})
			p.put(object{Name: "child", Owner: owner, Needs: listRefs(second)})
			return listRefs(owner, first, second)
		},
		"through another owner": func(p *plane) []state.Ref {
			a, b := p.put(object{Name: "a"}), p.put(object{Name: "b"})
			p.put(object{Name: "child-of-a", Owner: a, Needs: listRefs(b)})
			p.put(object{Name: "child-of-b", Owner: b, Needs: listRefs(a)})
			return listRefs(a, b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnPlane(t, func(t *testing.T, p *plane) {
				for _, ref := range build(p) {
					require.Empty(t, p.takeDeletions())
					p.remove(ref)
				}
				p.requireNoRecords()
			})
		})
	}
}

func TestRandomGraphIsRemovedWholeInAnyOrder(t *testing.T) {
	for seed := range 5 * *stackSeeds {
		ctx, random := t.Context(), rand.New(rand.NewPCG(seed, 0))
		f := fixture{t: t}
		var err error
		f.Store, err = store.New(store.Config{})
		f.must(err)
		objects := table[string, int](f, "objects")
		var refs, roots []state.Ref
		for i := range 9 {
			resource := store.Resource[string]{Name: strconv.Itoa(i)}
			if i > 1 && random.IntN(3) == 0 {
				resource.Owner = refs[random.IntN(i)]
			}
			for range min(i, 1+random.IntN(2)) {
				resource.Needs = append(resource.Needs, refs[max(0, i-1-random.IntN(3))])
			}
			ref, err := objects.Put(ctx, resource)
			f.must(err)
			if refs = append(refs, ref); resource.Owner.UID == "" || random.IntN(3) == 0 {
				roots = append(roots, ref)
			}
		}
		for _, i := range random.Perm(len(roots)) {
			f.must(objects.Remove(ctx, roots[i]))
		}
		remaining, err := objects.List(ctx)
		f.must(err)
		require.Empty(t, remaining, "seed %d", seed)
	}
}

func TestApplicationOutlivesItsOwnResourceThatNeedsIt(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		ctx := t.Context()
		p.must(p.SetApplications(ctx, []store.Application{withStorage(needing("pg"), "data")}))
		pg := p.find("pg")
		p.must(p.Units().HoldWorkload(ctx, pg, "units"))
		p.put(object{Name: "role", Owner: pg, Needs: listRefs(pg)})
		assert.Equal(t, "waiting: waiting for application pg", p.getStatus("role"))
		p.reportUnits(pg, state.StatusActive, 1)
		assert.Equal(t, []string{"ensure role"}, p.takeCalls())

		repair := p.failCall("delete role")
		p.must(p.SetApplications(ctx, nil))
		synctest.Wait()
		status := p.get(pg)
		assert.Equal(t, state.Alive, status.Workload.Life)
		assert.Equal(t, state.Alive, status.Storage[0].Life)
		assert.Equal(t, "objects role: cannot delete role; removing: waiting for objects role to stop using it", status.Summary.Message)
		repair()
		assert.Equal(t, state.Dying, p.get(pg).Workload.Life)
	})
}

func TestRemovedOwnerGoesWhenItsLastResourceMovesAway(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		web, api := p.add("web"), p.add("api")
		role := p.put(object{Name: "role", Owner: web})
		p.put(object{Name: "db", Needs: listRefs(role)})
		p.remove(web)
		assert.Len(t, p.all(), 2)
		assert.Equal(t, role, p.put(object{Name: "role", Owner: api}))
		assert.Equal(t, listRefs(api), p.refs())
	})
}

func TestBadEdgesAndLabelsAreRefusedAndNothingIsWritten(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		ctx := t.Context()
		web, dying := p.add("web"), p.put(object{Name: "dying"})
		a := p.put(object{Name: "a"})
		b := p.put(object{Name: "b", Needs: listRefs(a)})
		c := p.put(object{Name: "c", Needs: listRefs(b)})
		child := p.put(object{Name: "child", Owner: a})
		api := p.add("api")
		p.put(object{Name: "key", Owner: web, Required: true, Needs: listRefs(api)})
		parent := p.putBundle("t", bundle{})
		p.failCall("delete dying")
		p.remove(dying)
		manyLabels := map[string]string{}
		for i := range store.MaxLabels + 1 {
			manyLabels[fmt.Sprint(i)] = ""
		}

		contents := p.DescribeContents()
		for _, test := range []struct {
			resource object
			kind     error
			message  string
		}{
			{object{Name: "a", Needs: listRefs(c)}, errors.NotValid, "needs make a cycle: objects a -> objects c -> objects b -> objects a"},
			{object{Name: "a", Needs: listRefs(a)}, errors.NotValid, "objects a -> objects a"},
			{object{Name: "a", Owner: child}, errors.NotValid, "removed before the next: objects child -> objects a -> objects child"},
			{object{Name: "a", Needs: listRefs(child)}, errors.NotValid, "objects child -> objects a -> objects child"},
			{object{Name: "x", Owner: web, Required: true, Needs: listRefs(web)}, errors.NotValid, "objects x -> application web -> objects x"},
			{object{Name: "x", Owner: a, Required: true}, errors.NotValid, "must have an application as its Owner"},
			{object{Name: "x", Needs: listRefs(state.Ref{UID: "gone", Name: "db"})}, errors.NotFound, `objects "x": need: record "db"`},
			{object{Name: "x", Needs: listRefs(state.Ref{Name: "a"})}, errors.NotValid, "UID must be set"},
			{object{Name: "x", Needs: listRefs(p.Model().Ref())}, errors.NotValid, "must be an application or a resource"},
			{object{Name: "x", Needs: listRefs(dying)}, state.ErrNotAlive, `need: objects "dying" is being removed`},
			{object{Name: "x", Owner: dying}, state.ErrNotAlive, `owner: objects "dying" is being removed`},
			{object{Name: "t-role", Owner: a}, errors.AlreadyExists, `already exists with bundles "t", and cannot also belong to objects "a"`},
			{object{Name: "t-role", Owner: parent, Needs: listRefs(parent)}, errors.NotValid, "bundles t -> objects t-"},
			{object{Name: "x", Labels: manyLabels}, errors.NotValid, "has 65 labels, and the limit is 64"},
			{object{Name: "x", Labels: map[string]string{"key": strings.Repeat("v", 254)}}, errors.NotValid, `label "key"`},
			{object{Name: "x", Labels: map[string]string{"": "v"}}, errors.NotValid, `label ""`},
		} {
			_, err := p.objects.PutAll(ctx, []object{{Name: "valid"}, test.resource})
			assert.ErrorIs(t, err, test.kind, test.message)
			assert.ErrorContains(t, err, test.message)
		}
		_, err := p.objects.PutAll(ctx, []object{{Name: "x", Owner: a}, {Name: "x", Owner: b}})
		assert.ErrorContains(t, err, `is listed with the owners "a" and "b"`)
		err = p.SetSpec(ctx, api, *needing("api", "web").Spec)
		assert.ErrorContains(t, err, "application api -> application web -> objects key -> application api")
		assert.Equal(t, contents, p.DescribeContents())
		assert.Equal(t, p.reopen().ListIndexes(), p.ListIndexes())
	})
}

func TestPauseCoversWhatAResourceOwnsButNotRetainOrRemoval(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		ctx := t.Context()
		server := p.put(object{Name: "server"})
		db := p.put(object{Name: "db", Owner: server})
		p.put(object{Name: "table", Owner: db})
		p.takeCalls()
		p.must(p.Pause(ctx, server))
		p.put(object{Name: "table", Owner: db, Spec: "edited"})
		assert.Equal(t, "waiting: an edit is waiting, since its owner is paused", p.getStatus("table"))
		assert.True(t, p.findResource("table").Paused)
		assert.Empty(t, p.takeCalls())
		p.must(p.Resume(ctx, server))
		assert.ElementsMatch(t, []string{"ensure server", "ensure db", "ensure table"}, slices.Compact(slices.Sorted(slices.Values(p.takeCalls()))))
		assert.Equal(t, "edited", p.getCloud()["table"])

		p.must(p.Pause(ctx, server))
		p.put(object{Name: "db", Owner: server, Spec: "edited", Retain: true})
		p.remove(server)
		assert.Equal(t, []string{"delete table", "delete server"}, p.takeCalls())
		assert.Equal(t, map[string]string{"db": ""}, p.getCloud())
		p.requireNoRecords()
	})
}
