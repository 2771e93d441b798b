package remote_test

import (
	"cmp"
	"net/http"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func addStorage(t *testing.T, s *store.Store, name, machine string) state.Storage {
	ref, err := s.AddStorage(t.Context(), store.StorageParams{Name: name, Machine: machine, Request: state.StorageRequest{Kind: state.Filesystem, Provider: "rootfs", Size: state.MiB}})
	require.NoError(t, err)
	require.NoError(t, s.AttachStorage(t.Context(), ref, store.AttachmentParams{Machine: cmp.Or(machine, "0")}))
	return getStorage(t, s, ref)
}

func getStorage(t *testing.T, s *store.Store, ref state.Ref) state.Storage {
	item, found, err := s.StorageRecord(t.Context(), ref)
	require.NoError(t, err)
	require.True(t, found)
	return item
}

// callEveryMethod returns the error of each method of each view, by its name.
func callEveryMethod(t *testing.T, views ...any) map[string]error {
	results := map[string]error{}
	for _, view := range views {
		for method, function := range reflect.ValueOf(view).Methods() {
			if method.Name == "BatchesWrites" || method.Name == "TerminationContext" || method.Name == "StateIdentity" { // These make no call.
				continue
			}
			arguments := []reflect.Value{reflect.ValueOf(t.Context())}
			for i := 1; i < function.Type().NumIn(); i++ {
				arguments = append(arguments, reflect.Zero(function.Type().In(i)))
			}
			returned := function.Call(arguments)
			results[method.Name], _ = returned[len(returned)-1].Interface().(error)
		}
	}
	return results
}

func TestEveryMethodOutsideTheGrantIsForbidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		srv.grants.Store("narrow", remote.Grant{Store: s, Agent: "narrow", Kinds: []string{"other"}})
		c := newClient(t, "narrow", srv)
		results := callEveryMethod(t, c.Units(), c.Firewall(), c.Storage(), c.ModelOperator(), c.resources)
		delete(results, "Claim") // It returns no error. See TestClaimHoldsOnlyANewRecord.
		require.Len(t, results, 32)
		for method, err := range results {
			assert.ErrorIs(t, err, errors.Forbidden, method)
			assert.ErrorContains(t, err, `the grant of agent "narrow" does not include`, method)
		}
	})
}

func TestAgentCannotReachAnotherKindOrModelByItsRef(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, s, otherModel := t.Context(), newStore(t), newStore(t)
		srv, logins := newServer(t, s), openTable(t, s)
		ref := logins.put("web", "root")
		for token, grant := range map[string]remote.Grant{"other": {Store: s}, kind: {Store: otherModel}} {
			grant.Agent, grant.Kinds = "agent", []string{token}
			srv.grants.Store(token, grant)
			granted := newClient(t, token, srv).Resources[state.Credentials, []int](token)
			w := startWatch(t, granted.Watch)
			logins.put("web", token)

			_, found, err := granted.Get(ctx, ref)
			require.NoError(t, err)
			assert.False(t, found)
			assert.ErrorIs(t, granted.Report(ctx, ref, state.Report[[]int]{Generation: 1}), errors.NotFound)
			assert.ErrorIs(t, granted.(provision.Holder).Hold(ctx, ref, "foreign"), errors.NotFound)
			events, err := w.getResult()
			assert.NoError(t, err)
			assert.Empty(t, events)
		}
	})
}

func TestMachineSeesOnlyItsOwnStorage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), newStore(t)
		srv := newServer(t, s)
		srv.grants.Store("0", remote.Grant{Store: s, Agent: "machine-0", Provisioners: []store.Provisioner{store.Storage}, Machine: "0"})
		own, foreign := addStorage(t, s, "own", "0"), []state.Storage{addStorage(t, s, "other", "1"), addStorage(t, s, "model", "")}
		c := newClient(t, "0", srv)
		view := c.Storage()
		w := startWatch(t, view.WatchStorage)

		for _, item := range foreign {
			ref, attachment := item.Ref, item.Attachments[0].UID
			require.NoError(t, s.Storage().HoldStorage(ctx, ref, "owner"))
			require.NoError(t, s.Storage().HoldAttachment(ctx, ref, attachment, "owner"))
			expected := getStorage(t, s, ref)
			_, found, err := view.Storage(ctx, ref)
			require.NoError(t, err)
			assert.False(t, found)
			for _, err := range []error{
				view.HoldStorage(ctx, ref, "foreign"), view.RecordStorage(ctx, ref, sample.StorageInfo()), view.ReportStorage(ctx, ref, state.Waiting("foreign")),
				view.HoldAttachment(ctx, ref, attachment, "foreign"), view.RecordAttachment(ctx, ref, attachment, sample.AttachmentInfo()),
			} {
				assert.ErrorIs(t, err, errors.NotFound)
			}
			assert.NoError(t, view.LiftStorageHold(ctx, ref, "owner"))
			assert.NoError(t, view.LiftAttachmentHold(ctx, ref, attachment, "owner"))
			assert.Equal(t, expected, getStorage(t, s, ref))
			require.NoError(t, s.Storage().ReportStorage(ctx, ref, state.Waiting("confirmed")))
		}
		require.NoError(t, s.RemoveStorage(ctx, addStorage(t, s, "brief", "1").Ref, state.Destroy))
		require.NoError(t, s.RemoveStorage(ctx, own.Ref, state.Destroy))
		events, err := w.getResult()
		require.NoError(t, err)
		assert.Equal(t, []string{"listed own", "removed own"}, events)

		kept := addStorage(t, s, "kept", "0")
		require.NoError(t, view.ReportStorage(ctx, kept.Ref, state.Waiting("confirmed")))
		require.NoError(t, view.RecordAttachment(ctx, kept.Ref, kept.Attachments[0].UID, sample.AttachmentInfo()))
		require.NoError(t, c.Close())
		synctest.Wait()
		kept = getStorage(t, s, kept.Ref)
		assert.True(t, kept.Stale && kept.Attachments[0].Stale)
		assert.False(t, getStorage(t, s, foreign[0].Ref).Stale, "the loss of one machine must not affect another")
	})
}

func TestRevocationEndsStreamsAndCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv, logins := newServer(t, s), openTable(t, s)
		c, ref := newClient(t, "", srv), logins.put("web", "root")
		c.startProvisioner(t)
		w := startWatch(t, c.Units().WatchWorkloads)
		logins.requireLive(ref)

		srv.grants.Delete("")
		err := c.getError(t)
		require.ErrorIs(t, err, errors.Unauthorized)
		assert.NotContains(t, err.Error(), "unknown token", "the text of Authorize's error must not be sent")
		assert.ErrorIs(t, w.getError(), errors.Unauthorized)
		logins.requireStale(ref)
		assert.ErrorIs(t, c.Units().WatchWorkloads(t.Context(), reconcile.Sink[state.Ref]{}), errors.Unauthorized)

		srv.setStore(s)
		synctest.Sleep(recoveryTime)
		logins.requireLive(ref)
	})
}

// The server must not rely on the client to notice.
func TestRevocationEndsTheStreamsOfAnAgentThatMakesNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := newServer(t, newStore(t))
		agent := openRawSession(t, srv)
		stream := agent.post("watch", `{"state":"units"}`)
		srv.grants.Delete("")
		startedAt := time.Now()
		assert.Contains(t, readBody(t, stream), `"kinds":["unauthorized"]`)
		assert.Equal(t, keepAlive, time.Since(startedAt))
	})
}

func TestNarrowedGrantAppliesToOpenStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		c := newClient(t, "", srv)
		w := startWatch(t, c.resources.Watch)
		srv.grants.Store("", remote.Grant{Store: s, Agent: "agent", Provisioners: allProvisioners})
		synctest.Sleep(keepAlive)
		assert.ErrorContains(t, w.getError(), "the agent's grant has changed")
		_, _, err := c.resources.Get(t.Context(), state.Ref{})
		assert.ErrorIs(t, err, errors.Forbidden)
		assert.NoError(t, c.getError(t))
	})
}

func TestSessionIsOfUseOnlyToItsAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		srv.grants.Store("name", remote.Grant{Store: s, Agent: "other", Provisioners: allProvisioners, Kinds: []string{kind}})
		srv.grants.Store("model", remote.Grant{Store: newStore(t), Agent: "agent", Provisioners: allProvisioners, Kinds: []string{kind}})
		owner := openRawSession(t, srv)
		for _, token := range []string{"name", "model"} {
			other := owner
			other.link = newLink(token, srv)
			other.requireRefusal("calls", `{"state":"modeloperator","method":"get"}`, http.StatusGone, "the session has ended")
		}
		assert.Contains(t, readBody(t, owner.post("calls", `{"state":"modeloperator","method":"get"}`)), `"Life":"alive"`)
	})
}

func TestBadConfigurationIsRefused(t *testing.T) {
	for _, config := range []remote.HandlerConfig{{}, {Authorize: new(server).authorize, KeepAlive: -1}} {
		_, err := remote.NewHandler(config)
		assert.ErrorIs(t, err, errors.NotValid)
	}
	for _, config := range []remote.ClientConfig{{}, {URLs: []string{"10.0.0.1:17070"}}, {URLs: []string{"https://host"}, ConnectTimeout: -1}} {
		_, err := remote.NewClient(config)
		assert.ErrorIs(t, err, errors.NotValid)
	}
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		srv := newServer(t, s)
		for expected, grant := range map[string]remote.Grant{
			"Store must be set": {Agent: "agent"},
			"Agent must be set": {Store: s},
			`provisioner "dns"`: {Store: s, Agent: "agent", Provisioners: []store.Provisioner{"dns"}},
			`kind "units"`:      {Store: s, Agent: "agent", Kinds: []string{"units"}},
			`machine "zero"`:    {Store: s, Agent: "agent", Machine: "zero"},
		} {
			srv.grants.Store("", grant)
			err := newClient(t, "", srv).getError(t)
			assert.ErrorIs(t, err, errors.Forbidden)
			assert.ErrorContains(t, err, expected)
		}
	})
}
