package storagetest

import (
	"context"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/fault"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

const (
	fakeDir     = "/fake"
	fakeDevices = "/dev/fake"
)

// Fake is a storage provider in memory. It is safe for concurrent use, has no
// goroutine, and works in a testing/synctest bubble. No call but List costs more
// for other items being there, and nothing is kept of an item that is destroyed.
//
// All hosts share one storage directory, "/fake". It knows the attributes that
// start with "fake/", of which only [FixedSize] and [GrowOffline] have any effect.
//
// It does not protect its caller: a second Format wipes, and an attached item can
// be destroyed. [Fake.Harms] lists such calls.
type Fake struct {
	faults  fault.Injector[Call, string]
	replies fault.Injector[Call, string]

	mu     sync.Mutex
	items  map[state.ProviderID]*fakeItem
	owned  map[fakeOwner]*fakeItem
	places map[string]*fakePlace // by path or device
	made   int
	writes int
	harms  []Harm
}

// fakeOwner has the kind since, as in a real cloud, a source of filesystems knows
// nothing of the volumes.
type fakeOwner struct {
	kind state.StorageKind
	uid  state.UID
}

type fakeItem struct {
	id    state.ProviderID
	kind  state.StorageKind
	size  state.Size
	owner state.Ref // zero once released
	lost  bool

	data    []byte
	content storage.Content // of a volume
	formats int
	// filesystemSize is that of the filesystem on a volume.
	filesystemSize state.Size
	// formatted says that it had a filesystem under an earlier owner, or may have.
	formatted bool

	// A filesystem has mounts. A volume has devices, and mounts if it backs one.
	devices, mounts fakeUses
}

// fakeUses is keyed by attachment.
type fakeUses map[state.UID]fakeUse

type fakeUse struct {
	path     string
	readOnly bool
}

// fakePlace is a path at which one item shows, for one or more attachments.
type fakePlace struct {
	item           *fakeItem
	users, writers int
}

// NewFake returns a provider with no storage.
func NewFake() *Fake {
	return &Fake{items: map[state.ProviderID]*fakeItem{}, owned: map[fakeOwner]*fakeItem{}, places: map[string]*fakePlace{}}
}

// Provider returns the fake with Filesystems, Volumes and a Mounter. Each source
// is a storage.Lister and a storage.Describer, whose calls both count as List.
func (f *Fake) Provider() storage.Provider {
	return storage.Provider{Filesystems: fakeSource{f, state.Filesystem}, Volumes: fakeSource{f, state.Volume}, Mounter: fakeMounter{f}}
}

// makeCall makes a call under the faults, and has its effect under the lock.
func (f *Fake) makeCall[R any](ctx context.Context, call Call, item state.Ref, effect func() (R, error)) (R, error) {
	return f.faults.Do(ctx, call, item.Name, func() (R, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		return effect()
	})
}

func (f *Fake) do(ctx context.Context, call Call, item state.Ref, effect func() error) error {
	_, err := f.makeCall(ctx, call, item, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}

func (i *fakeItem) info() state.StorageInfo {
	return state.StorageInfo{ProviderID: i.id, Size: i.size, Persistent: true, Formatted: i.formatted}
}

func (i *fakeItem) inUse() bool { return len(i.devices)+len(i.mounts) > 0 }

// use shows an item at a path for one attachment, or finds it so.
func (f *Fake) use(item *fakeItem, uses fakeUses, attachment state.UID, want fakeUse) error {
	if uses[attachment] == want {
		return nil
	}
	if place := f.places[want.path]; place != nil && place.item != item {
		return errors.NewAlreadyExists(nil, fmt.Sprintf("path %s is already mounted", want.path))
	}
	f.leave(uses, attachment)
	if f.places[want.path] == nil {
		f.places[want.path] = &fakePlace{item: item}
	}
	uses[attachment] = want
	f.count(want, +1)
	f.writes++
	return nil
}

// leave undoes use, and reports whether there was anything to undo.
func (f *Fake) leave(uses fakeUses, attachment state.UID) bool {
	use, used := uses[attachment]
	if used {
		delete(uses, attachment)
		f.count(use, -1)
	}
	return used
}

func (f *Fake) count(use fakeUse, by int) {
	place := f.places[use.path]
	if !use.readOnly {
		place.writers += by
	}
	if place.users += by; place.users == 0 {
		delete(f.places, use.path)
	}
}

func (f *Fake) leaveAll(item *fakeItem) {
	for _, uses := range []fakeUses{item.devices, item.mounts} {
		for attachment := range uses {
			f.leave(uses, attachment)
		}
	}
}

func (f *Fake) mount(item *fakeItem, a storage.Attachment) (state.AttachmentInfo, error) {
	at := path.Clean(a.Path)
	switch {
	case a.Path == "":
		at = path.Join(fakeDir, string(item.id))
	case !path.IsAbs(at):
		at = path.Join(fakeDir, at)
	}
	if !strings.HasPrefix(at, fakeDir+"/") {
		return state.AttachmentInfo{}, invalid.Errorf("path %q: must be inside %s", a.Path, fakeDir)
	}
	if err := f.use(item, item.mounts, a.UID, fakeUse{at, a.ReadOnly}); err != nil {
		return state.AttachmentInfo{}, err
	}
	return state.AttachmentInfo{Path: at, MountPoint: true, ReadOnly: a.ReadOnly}, nil
}

// at returns the place at a path or device, if its item still has its backing.
func (f *Fake) at(path string) (*fakePlace, error) {
	place := f.places[path]
	switch {
	case place == nil:
		return nil, errors.NotFoundf("storage at %q", path)
	case place.item.lost:
		return nil, place.item.errLost()
	}
	return place, nil
}

func (i *fakeItem) errLost() error { return errors.NotFoundf("the backing of %s %q", i.kind, i.id) }
