package storagetest

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"

	"github.com/chandler-go/chandler/state"
)

// Object is a copy of one filesystem or volume that a [Fake] holds.
type Object struct {
	ID state.ProviderID
	// Kind is Volume also for one that backs a filesystem.
	Kind state.StorageKind
	Size state.Size
	// FilesystemSize is that of the filesystem on a volume, and zero if it has none.
	FilesystemSize state.Size
	// Owner is the record that it is tagged with, and zero if it is Released.
	Owner    state.Ref
	Released bool
	// Lost is set by [Fake.Lose].
	Lost bool
	// Attachments is keyed by the attachment's UID. A volume's have a Path too
	// while a filesystem on it is mounted.
	Attachments map[state.UID]state.AttachmentInfo
	// Formats counts the times that a volume was formatted.
	Formats int
	// Data is what was last written, and has not been wiped.
	Data []byte
}

// Harm is a call that a [Fake] carried out, and that should never have been made:
// a Destroy or Release of what was attached, a Detach of a volume that was
// mounted, or a Format of a device that held data or had been formatted before.
type Harm struct {
	Call  Call
	ID    state.ProviderID
	Owner state.Ref
}

func (f *Fake) harm(call Call, item *fakeItem) {
	f.harms = append(f.harms, Harm{Call: call, ID: item.id, Owner: item.owner})
}

// Harms returns the harm done so far, oldest first.
func (f *Fake) Harms() []Harm {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.harms)
}

// Inspect returns one item as it truly is, whatever the faults.
func (f *Fake) Inspect(id state.ProviderID) (_ Object, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if item := f.items[id]; item != nil {
		return item.object(), true
	}
	return Object{}, false
}

// Objects returns every item, released ones too, in order of owner's name and ID.
func (f *Fake) Objects() (all []Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, item := range f.items {
		all = append(all, item.object())
	}
	slices.SortFunc(all, func(a, b Object) int { return cmp.Or(cmp.Compare(a.Owner.Name, b.Owner.Name), cmp.Compare(a.ID, b.ID)) })
	return all
}

func (i *fakeItem) object() Object {
	o := Object{
		ID: i.id, Kind: i.kind, Size: i.size, Owner: i.owner, Released: i.owner.UID == "", Lost: i.lost,
		FilesystemSize: i.filesystemSize, Formats: i.formats, Data: slices.Clone(i.data),
	}
	if i.inUse() {
		o.Attachments = map[state.UID]state.AttachmentInfo{}
	}
	for uid, use := range i.devices {
		o.Attachments[uid] = state.AttachmentInfo{Device: use.path, ReadOnly: use.readOnly}
	}
	for uid, use := range i.mounts {
		o.Attachments[uid] = state.AttachmentInfo{Device: i.devices[uid].path, Path: use.path, MountPoint: true, ReadOnly: use.readOnly}
	}
	return o
}

// Write replaces the data at an attached filesystem's path or volume's device. It
// fails with NotFound if nothing is there, and with fs.ErrPermission if all that
// is attached there is read-only.
//
// Writing to a device overwrites any filesystem on it: it then probes as foreign,
// or as blank if data is empty or all zeros.
func (f *Fake) Write(path string, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	place, err := f.at(path)
	if err != nil {
		return err
	}
	if place.writers == 0 {
		return fmt.Errorf("%s is read-only: %w", path, fs.ErrPermission)
	}
	place.item.data = slices.Clone(data)
	if isFakeDevice(path) {
		place.item.content = rawContent(data)
	}
	return nil
}

// Read returns the data at a path or device, which is empty for new storage. It
// fails with NotFound if nothing is there.
func (f *Fake) Read(path string) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	place, err := f.at(path)
	if err != nil {
		return nil, err
	}
	return slices.Clone(place.item.data), nil
}

// Calls returns how often a call was begun, also if it went wrong.
func (f *Fake) Calls(call Call) int { return f.faults.Calls(call) }

// Writes returns how many calls of the sources and the mounter changed anything.
func (f *Fake) Writes() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writes
}
