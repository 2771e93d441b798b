package storage

import (
	"context"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Registry maps the names that records use to providers.
type Registry map[string]Provider

// Provider makes storage of one or both kinds.
//
// A filesystem comes from Filesystems, unless there is none or the record asks
// to be volume-backed. It is then made by Mounter on one of Volumes.
type Provider struct {
	Filesystems Source
	Volumes     Source
	Mounter     Mounter

	// Static says that the cloud makes the storage along with the unit, as it
	// does an emptyDir. The other fields are then unset, and nothing is called.
	Static bool
}

// Item is one filesystem or volume, as a [Source] is asked about it.
type Item struct {
	// Ref.UID is the key of every call.
	Ref     state.Ref
	Scope   state.Scope
	Slot    state.Slot
	Request state.StorageRequest
	// Info is zero until a create has been recorded.
	Info state.StorageInfo
	// GrowTo is zero, or the larger size that is requested and not yet recorded.
	GrowTo state.Size
	// Orphan is set only for a Create that has just failed with an [OwnedError]. It
	// is that owner, of which State has no record.
	Orphan state.Ref
}

// Attachment is one item on one host. The fields are as in state.Attachment.
type Attachment struct {
	Item     Item
	UID      state.UID
	Host     state.Host
	Path     string
	ReadOnly bool
	// Info is zero until an attach has been recorded.
	Info state.AttachmentInfo
}

// Source makes storage of one kind, for one model.
//
// Every call is idempotent, and finds the item by its UID, since a crash may have
// kept Info from being recorded. Calls for different items come at once. A source
// tags what it makes as a broker does, and with the item's UID, and touches
// nothing else. Its errors have the kinds of package broker, and QuotaLimitExceeded if
// there is not enough free space, which is retried. It may also be a broker.Settler,
// a [Lister], a [Describer], a [Monitor], a [Warner], a [Grower] or any of the Batch
// interfaces.
//
// Those are found through the Unwrap method of a source that wraps another, as broker.As
// describes, except where that would bypass a method which the wrapper may override. So
// a Batch interface is used only on the outermost source, and a wrapper that is a Lister
// hides a Describer behind it.
type Source interface {
	// Validate refuses, with NotValid or NotSupported, what can never be made. It
	// changes nothing, and is called before the record is held.
	Validate(context.Context, Item) error

	// Create makes the item, or returns the one that it has made before. With
	// Request.Import it tags that released storage instead, and fails with
	// NotFound if there is none or AlreadyExists if it has an owner. If it gives a
	// Volume, that differs from the ProviderID. To have orphans imported too, see
	// [OwnedError].
	Create(context.Context, Item) (state.StorageInfo, error)

	// Find returns what Create made, never from a cache.
	Find(context.Context, Item) (_ state.StorageInfo, found bool, _ error)

	// Attach makes the item usable on the host, or finds it so. It never makes
	// new storage in place of some that is missing.
	Attach(context.Context, Attachment) (state.AttachmentInfo, error)

	// Detach undoes all or part of an Attach, and keeps persistent data. It
	// succeeds if there is nothing to undo.
	Detach(context.Context, Attachment) error

	// Destroy deletes all that Create made, or began to. It need not wait, is
	// called until gone, and says so only on proof.
	Destroy(context.Context, Item) (gone bool, _ error)

	// Release takes the tags off the item and keeps its data, so that it can be
	// imported by its ProviderID. It succeeds if nothing has the item's UID, and
	// clears away what an unfinished Create left.
	Release(context.Context, Item) error
}

// Lister is a [Source] whose orphans can be found.
type Lister interface {
	// List names every item that is tagged as the model's.
	List(context.Context) ([]state.Ref, error)
}

// Stored is a filesystem or a volume as its provider knows it, without State.
type Stored struct {
	// Provider is the name to import it from. A [Describer] may leave it empty.
	Provider string
	// Kind is Volume also for one under a filesystem. A [Describer] may leave it empty.
	Kind state.StorageKind
	// Model and Owner are what it is tagged with, and zero once it is released. The
	// model's name may be missing.
	Model state.Model
	Owner state.Ref
	// Info.ProviderID is what to import.
	Info state.StorageInfo
}

// Describer is a [Source] whose orphans can be listed with their IDs, and imported as
// [OwnedError] says. It is used in place of a [Lister]. New storage that has the name of
// such an orphan is not created unless its Import is [state.NoImport].
type Describer interface {
	// Describe returns every item that is tagged as the model's, or is released.
	Describe(context.Context) ([]Stored, error)
}

// OwnedError is how Create refuses to import storage that is tagged with another
// record of the same model. It is never for another model's storage. Its kind is
// AlreadyExists.
//
// If State has no such record, Create is called again with the owner in
// Item.Orphan. If the storage still has that owner, Create then undoes the owner's
// attachments, or fails while they are in use, and imports it. Nothing knows any
// more whether such a volume has had a filesystem, so from then on Create and Find
// say that it is Formatted.
type OwnedError struct {
	ID    state.ProviderID
	Owner state.Ref
}

func (e *OwnedError) Error() string { return fmt.Sprintf("storage %q belongs to %s", e.ID, e.Owner) }

// Unwrap gives the error its kind.
func (*OwnedError) Unwrap() error { return errors.AlreadyExists }

// Monitor is a [Source] or a [Mounter] that notices when storage is lost.
type Monitor interface {
	// WatchItems names an item when Check may have a new answer.
	WatchItems(context.Context, reconcile.Sink[state.Ref]) error
	// Check fails if the item is no longer the one that was recorded.
	Check(context.Context, Item) error
}

// Warner is a [Monitor] that also notices trouble with storage that still works.
type Warner interface {
	// Warning returns the message for the status of an item that has just passed
	// Check, or nothing. It answers at once, and WatchItems names the item when the
	// answer changes.
	Warning(Item) string
}

// Content is what a block device holds.
type Content string

// The contents that a [Mounter] tells apart.
const (
	Blank     Content = "blank"     // proved to hold nothing
	Mountable Content = "mountable" // a filesystem that it can mount
	Foreign   Content = "foreign"   // anything else
)

// Device is an attached volume that backs a filesystem.
type Device struct {
	// Path is that of the block device.
	Path string
	// Attachment is the filesystem's.
	Attachment Attachment
}

// Mounter makes filesystems on volumes. Package ext4 has a real one.
type Mounter interface {
	// Probe reads the device. If it cannot tell, it fails.
	Probe(context.Context, Device) (Content, error)
	// Format makes a filesystem on a device that Probe has just found blank.
	Format(context.Context, Device) error
	// Mount mounts the filesystem, or finds it mounted.
	Mount(context.Context, Device) (state.AttachmentInfo, error)
	// Unmount undoes Mount. It succeeds if there is nothing to undo.
	Unmount(context.Context, Attachment) error
}

// ErrAborted is wrapped in an error from a [Mounter]'s Mount or Check if the filesystem
// is mounted, but fails every write until it is mounted again. The storage is then an
// error, its unit is stopped, and Unmount is called before the next Mount.
const ErrAborted = errors.ConstError("the filesystem has aborted")

// Result is one item's outcome in a batch.
type Result[T any] struct {
	Value T
	Err   error
}

// BatchCreator is a [Source] that is cheaper in bulk. Like each Batch interface,
// it is used in place of the single call, and returns one result for each item,
// in order. An error, or any other number of results, fails them all.
type BatchCreator interface {
	CreateBatch(context.Context, []Item) ([]Result[state.StorageInfo], error)
}

// BatchAttacher is a [Source] that attaches in bulk. See [BatchCreator].
type BatchAttacher interface {
	AttachBatch(context.Context, []Attachment) ([]Result[state.AttachmentInfo], error)
}

// BatchDetacher is a [Source] that detaches in bulk. See [BatchCreator].
type BatchDetacher interface {
	DetachBatch(context.Context, []Attachment) ([]error, error)
}

// BatchDestroyer is a [Source] that destroys in bulk. See [BatchCreator].
type BatchDestroyer interface {
	DestroyBatch(context.Context, []Item) ([]Result[bool], error)
}

// BatchReleaser is a [Source] that releases in bulk. See [BatchCreator].
type BatchReleaser interface {
	ReleaseBatch(context.Context, []Item) ([]error, error)
}
