package kube

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	web = Owner{Part: Workload, Application: state.Ref{UID: "1", Name: "web"}}
	db  = Owner{Part: Workload, Application: state.Ref{UID: "2", Name: "db"}}
)

// bench is a cache that has listed nothing at version 1. The test is its watch.
type bench struct {
	*reflection[*corev1.Secret]
	told []Owner
}

func newBench() *bench {
	cluster := &Cluster{Config: Config{Model: state.Model{Name: "shop", UUID: "model", ControllerUUID: "controller"}}}
	b := &bench{reflection: &reflection[*corev1.Secret]{Kind: &Kind[*corev1.Secret]{cluster: cluster, informer: newInformer[*corev1.Secret]()}}}
	b.Listen(func(secret *corev1.Secret) {
		owner, _ := cluster.OwnerOf(secret)
		b.told = append(b.told, owner)
	})
	_ = b.Replace(nil, "1")
	return b
}

// object is always named "x".
func (b *bench) object(owner Owner, uid types.UID, version int) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "x", UID: uid, ResourceVersion: strconv.Itoa(version), Labels: b.cluster.Label(owner, nil)}}
}

func (b *bench) shown() string {
	if secret, found := b.Cached("x"); found {
		return fmt.Sprint(secret.UID, "@", secret.ResourceVersion)
	}
	return "nothing"
}

func TestOlderEventDoesNotUndoOurWrite(t *testing.T) {
	b := newBench()
	b.remember(b.object(web, "a", 5))
	require.NoError(t, b.Add(b.object(web, "a", 3)))
	assert.Equal(t, "a@5", b.shown())
	require.NoError(t, b.Update(b.object(web, "a", 5)))
	assert.Equal(t, []Owner{web}, b.told, "our own write is told once, by the watch")
}

func TestLateReplyDoesNotBringBackWhatTheWatchShowedGone(t *testing.T) {
	b := newBench()
	require.NoError(t, b.Add(b.object(web, "a", 2)))
	require.NoError(t, b.Delete(b.object(web, "a", 3)))
	b.remember(b.object(web, "a", 2))
	assert.Equal(t, "nothing", b.shown())
}

func TestNothingOlderBringsBackWhatWeDeleted(t *testing.T) {
	b := newBench()
	b.remember(b.object(web, "a", 2))
	b.markDeleted(b.object(web, "a", 2))
	require.NoError(t, b.Add(b.object(web, "a", 2)))
	assert.Equal(t, "nothing", b.shown())
	b.remember(b.object(web, "a", 3))
	assert.False(t, b.Has(web))
	require.NoError(t, b.Delete(b.object(web, "a", 4)))
	assert.Empty(t, b.tombstones)
}

func TestDeletionOfAPredecessorLeavesTheNewObject(t *testing.T) {
	b := newBench()
	require.NoError(t, b.Add(b.object(web, "a", 2)))
	b.remember(b.object(web, "b", 4))
	b.markDeleted(b.object(web, "a", 2))
	require.NoError(t, b.Delete(b.object(web, "a", 3)))
	assert.Equal(t, "b@4", b.shown())
}

func TestListingForgetsOnlyTheVersionThatItDisproved(t *testing.T) {
	b := newBench()
	require.NoError(t, b.Add(b.object(web, "a", 2)))
	require.NoError(t, b.Update(b.object(db, "a", 3)))
	b.forget(b.object(web, "a", 2))
	assert.Equal(t, "a@3", b.shown())
	b.forget(b.object(db, "a", 3))
	assert.Equal(t, "nothing", b.shown())
}

func TestRelistingKeepsALaterWriteAndDropsWhatHasGone(t *testing.T) {
	b := newBench()
	b.remember(b.object(web, "a", 5))
	require.NoError(t, b.Replace(nil, "4"))
	assert.Equal(t, "a@5", b.shown())
	require.NoError(t, b.Replace([]any{b.object(web, "a", 5)}, "6"))
	assert.Contains(t, b.told, web)

	b.told = nil
	require.NoError(t, b.Replace([]any{b.object(web, "a", 5)}, "7"))
	assert.Empty(t, b.told, "nothing has changed")
	require.NoError(t, b.Replace(nil, "8"))
	assert.Equal(t, "nothing", b.shown())
	assert.Equal(t, []Owner{web}, b.told)
}

func TestRestoredClusterIsBelieved(t *testing.T) {
	b := newBench()
	require.NoError(t, b.Add(b.object(web, "a", 9)))
	require.NoError(t, b.Replace([]any{b.object(web, "a", 3)}, "4"))
	assert.Equal(t, "a@3", b.shown())
	b.markDeleted(b.object(web, "a", 3))
	require.NoError(t, b.Replace([]any{b.object(web, "a", 2)}, "2"))
	assert.Equal(t, "a@2", b.shown())
}

func TestBothOwnersHearOfAChangeOfOwner(t *testing.T) {
	b := newBench()
	require.NoError(t, b.Add(b.object(web, "a", 2)))
	b.told = nil
	require.NoError(t, b.Update(b.object(db, "a", 3)))
	assert.ElementsMatch(t, []Owner{web, db}, b.told)
	assert.Equal(t, []Owner{db}, b.Owners(Workload))

	b.told = nil
	b.remember(b.object(web, "b", 5))
	assert.Equal(t, []Owner{db}, b.told)
}

func TestOpaqueVersionsFollowTheWatch(t *testing.T) {
	b := newBench()
	at := func(version string) *corev1.Secret {
		secret := b.object(web, "a", 0)
		secret.ResourceVersion = version
		return secret
	}
	require.NoError(t, b.Replace([]any{at("z")}, "z"))
	b.remember(at("y"))
	assert.Equal(t, "a@z", b.shown())
	require.NoError(t, b.Update(at("x")))
	assert.Equal(t, "a@x", b.shown())
	require.NoError(t, b.Delete(at("w")))
	assert.Equal(t, "nothing", b.shown())
}

func TestCacheEndsAsTheServerDoesInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, now, server := newBench(), 1, map[string]*corev1.Secret{}
		var events, replies []func() // Events keep their order, and replies need not.
		name := rapid.SampledFrom([]string{"x", "y"})
		reply := func(t *rapid.T, f func()) {
			if rapid.Bool().Draw(t, "ours") {
				replies = append(replies, f)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				now++
				object := b.object(rapid.SampledFrom([]Owner{web, db}).Draw(t, "owner"), types.UID(strconv.Itoa(now)), now)
				if object.Name = name.Draw(t, "name"); server[object.Name] != nil {
					object.UID = server[object.Name].UID
				}
				server[object.Name] = object
				events = append(events, func() { _ = b.Update(object) })
				reply(t, func() { b.remember(object) })
			},
			"delete": func(t *rapid.T) {
				object := server[name.Draw(t, "name")]
				if object == nil {
					return
				}
				now++
				delete(server, object.Name)
				last := object.DeepCopy()
				last.ResourceVersion = strconv.Itoa(now)
				events = append(events, func() { _ = b.Delete(last) })
				reply(t, func() { b.markDeleted(object) })
			},
			"relist": func(t *rapid.T) {
				var list []any
				for _, object := range server {
					list = append(list, object)
				}
				at := strconv.Itoa(now)
				events = []func(){func() { _ = b.Replace(list, at) }}
			},
			"event": func(*rapid.T) {
				if len(events) > 0 {
					events[0]()
					events = events[1:]
				}
			},
			"reply": func(t *rapid.T) {
				if len(replies) > 0 {
					i := rapid.IntRange(0, len(replies)-1).Draw(t, "reply")
					replies[i]()
					replies = slices.Delete(replies, i, i+1)
				}
			},
			"": func(t *rapid.T) {
				owned := slices.Concat(b.Owned(web), b.Owned(db))
				require.ElementsMatch(t, unpackAll(maps.Values(b.objects)), owned)
				if len(events) == 0 {
					require.ElementsMatch(t, slices.Collect(maps.Values(server)), owned)
					require.Empty(t, b.tombstones)
				}
			},
		})
	})
}
