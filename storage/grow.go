package storage

import (
	"context"
	"fmt"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// Grower is a [Source] whose storage can be made larger, in place and with its data.
type Grower interface {
	// Grow makes the item at least as large as asked, or finds it so, and returns its size.
	// It never shrinks anything. An attached device has the new size when it returns.
	//
	// It fails with NotSupported if the item can never grow, with NotYetAvailable while it
	// is growing, and with [ErrInUse] only if nothing else is in the way. A growth that
	// has begun may be given up, so the other calls must accept either size.
	Grow(context.Context, Growth) (state.Size, error)
}

// Growth asks for an item to be larger.
type Growth struct {
	// Item.Request has the size before, until the growth has been recorded.
	Item Item
	Size state.Size
	// InUse says that the item may be attached.
	InUse bool
}

// FilesystemGrower is a [Mounter] whose filesystems can grow with their volumes.
type FilesystemGrower interface {
	// GrowFilesystem makes the filesystem fill the device, or finds that it does. The
	// filesystem may be mounted, and it then may fail with [ErrInUse].
	GrowFilesystem(context.Context, Device) error
}

// ErrInUse says that storage can grow only while no unit uses it. The unit is then
// stopped and the storage detached, and the provider is asked to grow it again before
// the next attach or mount.
const ErrInUse = errors.ConstError("it cannot grow while it is in use")

// growthDue says whether to grow now. A filesystem on a volume needs its device, so it waits
// until it is attached, and [task.mount] grows it first. So does one that is not known to be
// formatted, since a format may have begun or ended at the old size.
func growthDue(v view) bool {
	if v.GrowTo == 0 || v.Life != state.Alive || !v.managed || v.Info == nil || !slices.Contains(v.Holds, v.hold) {
		return false
	}
	if !mayBeAttached(v.Storage) {
		return v.Info.Volume == "" || v.Request.Kind == state.Volume
	}
	return !slices.ContainsFunc(v.Attachments, func(a state.Attachment) bool { return a.Withdrawn || !v.made(a) })
}

func mayBeAttached(item state.Storage) bool {
	return slices.ContainsFunc(item.Attachments, func(a state.Attachment) bool { return len(a.Holds) > 0 })
}

// grow is the step for storage that is detached, or wholly attached.
func (t *task) grow(ctx context.Context) error {
	size, err := t.growItem(ctx, mayBeAttached(t.Storage))
	if err == nil && t.backed && len(t.Attachments) > 0 {
		a := t.Attachments[0]
		err = t.growFilesystem(ctx, Device{Path: a.Info.Device, Attachment: attachmentOf(t.item, a)})
	}
	if err != nil {
		return provision.CloudError(fmt.Sprintf("growing from %s to %s", t.Request.Size, t.GrowTo), err)
	}
	return t.recordSize(ctx, size)
}

// growBeforeMount leaves a volume that fails to grow for the step that reports it, since the
// filesystem is then as it was and can be used.
func (t *task) growBeforeMount(ctx context.Context, device Device) error {
	if t.GrowTo == 0 {
		return nil
	}
	size, err := t.growItem(ctx, true)
	if err != nil {
		return ctx.Err()
	}
	switch err := t.growFilesystem(ctx, device); {
	case errors.Is(err, ErrInUse):
		return nil
	case err != nil:
		return errors.Annotate(err, "growing")
	}
	return t.recordSize(ctx, size)
}

func (t *task) growItem(ctx context.Context, inUse bool) (size state.Size, err error) {
	if t.source.grower == nil || t.backed && t.filesystemGrower == nil {
		return 0, cannotGrow("provider %q cannot grow storage", t.Request.Provider)
	}
	if t.GrowTo > maxSize {
		return 0, cannotGrow("a size must be at most %s", maxSize)
	}
	if size, err = t.source.grower.Grow(ctx, Growth{Item: t.item, Size: t.GrowTo, InUse: inUse}); err == nil && size < t.GrowTo {
		err = fmt.Errorf("the provider gave the size %s", size)
	}
	return size, err
}

func (t *task) growFilesystem(ctx context.Context, device Device) error {
	return t.filesystemGrower.GrowFilesystem(ctx, device)
}

func (t *task) recordSize(ctx context.Context, size state.Size) error {
	info := t.item.Info
	info.Size = size
	return t.record(ctx, info)
}

func cannotGrow(format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), errors.NotSupported)
}

// isGrowthRefused reports whether a growth that failed with cause has changed nothing.
func isGrowthRefused(cause error) bool {
	return provision.Refused(cause) || errors.Is(cause, errors.QuotaLimitExceeded)
}

// growthFailure is never an error, which would keep units from storage that is sound.
func growthFailure(cause error) state.Status {
	if isGrowthRefused(cause) {
		return state.Status{Value: state.StatusBlocked, Message: cause.Error() + "; the data is untouched, so put the size back"}
	}
	return state.Status{Value: state.StatusGrowing, Message: cause.Error()}
}

func (static) Grow(_ context.Context, g Growth) (state.Size, error) {
	if g.InUse {
		return 0, cannotGrow("provider %q cannot grow storage in place, since it lives and dies with its unit; scale to 0 first", g.Item.Request.Provider)
	}
	return g.Size, nil
}
