package store_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestCompositionPutsItsChildrenAndFollowsTheirOutputs(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		ctx := t.Context()
		repair := p.failCall("ensure t-role")
		parent := p.putBundle("t", bundle{Value: "v1"})
		p.put(object{Name: "user", Needs: listRefs(parent)})
		assert.Equal(t, "error: objects t-role: cannot ensure t-role", p.getStatus("t"))
		repair()
		assert.Equal(t, []string{"ensure t-role", "ensure t-db", "ensure t-name", "ensure user"}, p.takeCalls())

		_, err := p.bundles.Put(ctx, store.Resource[bundle]{Name: "t", Spec: bundle{Value: "v2"}})
		p.must(err)
		p.must(p.bundles.WaitLive(ctx, parent))
		assert.Equal(t, "to db+v2", p.getCloud()["t-name"], "the wait includes what follows from an output")
		synctest.Wait()
		assert.Equal(t, "+db+v2", p.getCloud()["user"])
		assert.Equal(t, parent, p.findResource("t-db").Owner)

		revision := p.disk.revision
		p.restartHost()
		assert.Equal(t, "active", p.getStatus("t"))
		assert.Equal(t, revision, p.disk.revision, "a restart writes nothing")
	})
}

func TestChildIsRemovedOnlyAfterARunThatReturnedNil(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent := p.putBundle("t", bundle{HasExtra: true})
		p.put(object{Name: "foreign", Owner: parent, Needs: listRefs(parent)})
		p.putBundle("t", bundle{Failure: "no quota"})
		assert.Equal(t, "error: composing: no quota", p.getStatus("t"))

		repair := p.failCall("ensure t-db")
		p.restartHost()
		p.putBundle("t", bundle{})
		assert.Equal(t, "error: objects t-db: cannot ensure t-db", p.getStatus("t"))
		assert.Empty(t, p.takeDeletions())
		repair()
		assert.Equal(t, []string{"delete t-extra"}, p.takeDeletions())
		assert.Equal(t, "active", p.getStatus("t"))
	})
}

func TestFailingChildDoesNotRunItsCompositionAgain(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		p.failCall("ensure t-name")
		p.putBundle("t", bundle{})
		getRunCount := func() int {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.runCount
		}
		runCount := getRunCount()
		synctest.Sleep(time.Hour)
		assert.Equal(t, "error: objects t-name: cannot ensure t-name", p.getStatus("t"))
		assert.Equal(t, runCount, getRunCount())
	})
}

func TestCompositionUndoesEditsOfItsChildren(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent := p.putBundle("t", bundle{})
		expected := p.getCloud()
		p.put(object{Name: "t-name", Owner: parent, Spec: "edited"})
		p.remove(p.findResource("t-role").Ref, p.findResource("t-db").Ref)
		assert.Equal(t, "active", p.getStatus("t"))
		assert.Equal(t, expected, p.getCloud())
	})
}

func TestRetainFollowsALastSpecThatNoPassHasSeen(t *testing.T) {
	for name, prepare := range map[string]func(p *plane, parent state.Ref){
		"host is down":        func(p *plane, _ state.Ref) { p.stop() },
		"paused":              func(p *plane, parent state.Ref) { p.must(p.Pause(p.t.Context(), parent)) },
		"a read child fails":  func(p *plane, _ state.Ref) { p.failCall("ensure t-role") },
		"the model goes":      func(p *plane, _ state.Ref) { p.stop() },
		"the function failed": func(p *plane, _ state.Ref) { p.putBundle("t", bundle{Failure: "no quota"}) },
	} {
		t.Run(name, func(t *testing.T) {
			runOnPlane(t, func(t *testing.T, p *plane) {
				parent := p.putBundle("t", bundle{Nested: true})
				prepare(p, parent)
				p.putBundle("t", bundle{Value: "v2", Nested: true, Retain: true})
				if name == "the model goes" {
					p.must(p.RemoveModel(t.Context()))
				}
				p.remove(parent)
				p.restartHost()
				p.requireNoRecords()
				assert.Equal(t, []string{"t-in-name", "t-name"}, p.listCloud())
			})
		})
	}
}

func TestLastSpecCanEndRetention(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent := p.putBundle("t", bundle{Retain: true})
		p.stop()
		p.putBundle("t", bundle{})
		p.remove(parent)
		assert.Equal(t, "waiting: removing: waiting for the bundles provisioner to apply the last spec", p.getStatus("t"))
		p.start()
		assert.Empty(t, p.listCloud())
	})
}

func TestRemovalWaitsForAFailingFunctionUnlessItRefusesTheSpec(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent := p.putBundle("t", bundle{})
		p.putBundle("t", bundle{Failure: "no quota", Retain: true})
		p.remove(parent)
		assert.Contains(t, p.getStatus("t"), "error: composing: no quota; removing")
		assert.Empty(t, p.takeDeletions())
		p.setCompose(func(*store.Composition, state.Record[bundle, string]) (string, error) { return "", errors.NotValid })
		synctest.Sleep(time.Hour)
		p.requireNoRecords()
	})
}

func TestRetainOfACompositionKeepsAllItsChildren(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent, err := p.bundles.Put(t.Context(), store.Resource[bundle]{Name: "t", Retain: true, Spec: bundle{Nested: true}})
		p.must(err)
		expected := p.listCloud()
		p.remove(parent)
		p.requireNoRecords()
		assert.Len(t, expected, 6)
		assert.Equal(t, expected, p.listCloud())
	})
}

func TestCompositionInUseKeepsItsChildrenAndCanBePutBack(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent := p.putBundle("t", bundle{})
		user := p.put(object{Name: "user", Needs: listRefs(parent)})
		p.remove(parent)
		p.restartHost()
		assert.Empty(t, p.takeDeletions())

		repair := p.failCall("delete t-db")
		p.remove(user)
		assert.Equal(t, []string{"delete user", "delete t-name"}, p.takeDeletions())
		role := p.findResource("t-role").Ref
		assert.Equal(t, parent, p.putBundle("t", bundle{}))
		repair()
		assert.Equal(t, "active", p.getStatus("t"))
		assert.Equal(t, []string{"t-db", "t-name", "t-role"}, p.listCloud())
		assert.Equal(t, role, p.findResource("t-role").Ref)
	})
}

func TestRefusedChildFailsTheWholeRun(t *testing.T) {
	for expected, put := range map[string]func(p *plane, c *store.Composition, parent state.Ref){
		`objects "t-role": already exists with bundles "t", and cannot also belong to bundles "u"`: func(p *plane, c *store.Composition, _ state.Ref) {
			c.Put(p.objects, object{Name: "t-role"})
		},
		`objects "free": already exists with no owner`: func(p *plane, c *store.Composition, _ state.Ref) { c.Put(p.objects, object{Name: "free"}) },
		`objects "valid": must be put once`:            func(p *plane, c *store.Composition, _ state.Ref) { c.Put(p.objects, object{Name: "valid"}) },
		"objects x -> bundles u -> objects x": func(p *plane, c *store.Composition, parent state.Ref) {
			c.Put(p.objects, object{Name: "x", Needs: listRefs(parent)})
		},
		"name must be": func(p *plane, c *store.Composition, _ state.Ref) { c.Put(p.objects, object{}) },
	} {
		runOnPlane(t, func(t *testing.T, p *plane) {
			p.putBundle("t", bundle{})
			p.put(object{Name: "free"})
			p.setCompose(func(c *store.Composition, parent state.Record[bundle, string]) (string, error) {
				c.Put(p.objects, object{Name: "valid"})
				put(p, c, parent.Ref)
				return "", nil
			})
			parent := p.putBundle("u", bundle{})
			assert.Equal(t, state.StatusError, p.findResource("u").Status.Value)
			assert.Contains(t, p.getStatus("u"), expected)
			assert.Zero(t, p.findResource("valid"))
			p.remove(parent)
			assert.Zero(t, p.findResource("u"))
			assert.Empty(t, p.takeDeletions())
		})
	}
}

func TestRequiredCompositionGivesVariablesOnceAllItsChildrenAreActive(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		ctx := t.Context()
		p.setCompose(func(c *store.Composition, parent state.Record[bundle, string]) (string, error) {
			address, err := p.composeBundle(c, parent)
			c.SecretEnv = map[string]state.Secret{"URL": state.NewSecret(address)}
			return address, err
		})
		repair := p.failCall("ensure t-name")
		var web state.Ref
		p.must(p.Write(ctx, func(b *store.Batch) error {
			web = b.PutApplication(needing("web"))
			b.Put(p.bundles, store.Resource[bundle]{Name: "t", Owner: web, Required: true})
			return nil
		}))
		takeEvents := events(t, p.Units().WatchWorkloads)
		takeEvents()
		assert.Equal(t, []string{"bundles t"}, p.get(web).Workload.StartAfter)
		assert.Equal(t, "error: bundles t: objects t-name: cannot ensure t-name", p.get(web).Summary.String())
		repair()
		assert.Equal(t, []string{"changed web"}, takeEvents())
		workload, _, err := p.Units().Workload(ctx, web)
		p.must(err)
		assert.Empty(t, workload.StartAfter)
		assert.Equal(t, "db+", workload.Spec.SecretEnv["URL"].Reveal())
	})
}

func TestPlanShowsChildrenRetentionAndDrift(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		putBundle := func(spec bundle) func(*store.Batch) {
			return func(b *store.Batch) { b.Put(p.bundles, store.Resource[bundle]{Name: "t", Spec: spec}) }
		}
		assert.Equal(t, []string{
			"add bundles/t", "wait bundles/t its other children depend on the output of objects t-db",
			"add objects/t-db", "wait objects/t-db waiting for objects t-role", "add objects/t-role",
		}, p.planWrite(putBundle(bundle{})))

		parent := p.putBundle("t", bundle{HasExtra: true})
		assert.Equal(t, []string{"no changes"}, p.planWrite(putBundle(bundle{HasExtra: true}), p.objects.DryRun(p)))
		assert.Equal(t, []string{"update bundles/t spec", "destroy objects/t-extra it is deleted", "update objects/t-name retain"}, p.planWrite(putBundle(bundle{Retain: true})))
		assert.Contains(t, p.planWrite(putBundle(bundle{Failure: "no quota"})), "wait bundles/t its composition fails: composing: no quota")

		p.must(p.recordCall("drift", func() { p.cloud["t-db"] = "edited" }))
		assert.Equal(t, []string{`ensure objects/t-db change "edited" to "db+"`}, p.planWrite(func(*store.Batch) {}, p.objects.DryRun(p)))

		p.must(p.Pause(t.Context(), parent))
		assert.Equal(t, []string{"update bundles/t spec", "wait bundles/t an edit is waiting, since it is paused"}, p.planWrite(putBundle(bundle{})))
		p.putBundle("t", bundle{Retain: true})
		assert.Equal(t, []string{
			"remove bundles/t it is removed", "destroy objects/t-db it is deleted with t", "destroy objects/t-extra it is deleted with t",
			"release objects/t-name its object is kept when it is removed with t", "destroy objects/t-role it is deleted with t",
		}, p.planWrite(func(b *store.Batch) { b.Remove(parent) }))

		refusal := p.planWrite(func(b *store.Batch) {
			b.Put(p.objects, object{Name: "x", Needs: listRefs(state.Ref{UID: "gone", Name: "db"})})
		})
		assert.Equal(t, []string{`refuse objects "x": need: record "db" with UID "gone" not found`}, refusal)
	})
}

type traceKey struct{}

func TestEditsAndTheirConsequencesCarryTheirTraceParent(t *testing.T) {
	s, err := store.New(store.Config{TraceParent: func(ctx context.Context) string { return ctx.Value(traceKey{}).(string) }})
	f := fixture{Store: s, t: t}
	f.must(err)
	dns := table[string, int](f, "dns")
	withTrace := func(trace string) context.Context { return context.WithValue(t.Context(), traceKey{}, trace) }
	put := func(trace string, resource object) state.Ref {
		ref, err := dns.Put(withTrace(trace), resource)
		f.must(err)
		f.must(dns.Hold(t.Context(), ref, "dns"))
		return ref
	}
	getTrace := func(ref state.Ref) string {
		record, _, err := dns.Get(t.Context(), ref)
		f.must(err)
		return record.TraceParent
	}
	owner := put("first", object{Name: "owner"})
	child := put("second", object{Name: "child", Owner: owner, Needs: listRefs(owner)})
	put("unchanged", object{Name: "owner", Labels: map[string]string{"a": "b"}})
	assert.Equal(t, []string{"first", "second"}, []string{getTrace(owner), getTrace(child)})
	f.reportResource(dns, owner, state.StatusActive, "")
	assert.Equal(t, "first", getTrace(child), "the need's edit caused the new output")
	f.must(dns.Remove(withTrace("removal"), owner))
	assert.Equal(t, []string{"removal", "removal"}, []string{getTrace(owner), getTrace(child)})
}

func TestRetainCanBeSetWhileARemovalIsStuck(t *testing.T) {
	runOnPlane(t, func(t *testing.T, p *plane) {
		parent := p.putBundle("t", bundle{})
		p.failCall("delete t-db")
		p.remove(parent)
		update := func(value string) error {
			return p.bundles.Update(t.Context(), parent, func(r *store.Resource[bundle]) error {
				r.Retain, r.Spec.Value = true, value
				return nil
			})
		}
		assert.ErrorIs(t, update("edited"), state.ErrNotAlive)
		p.must(update(""))
		p.requireNoRecords()
		assert.Equal(t, []string{"t-db", "t-role"}, p.listCloud())
	})
}
