package storage

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/slot"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// maxSize is more than any provider can make, so a larger size is a mistake.
const maxSize = state.PiB

// formatting settles apart from the other writes, which need not delay a format.
const formatting provision.Part = "format"

// task is one step being taken on one record.
type task struct {
	*driver
	state.Storage
	pass   *pass
	slot   slot.Slot
	source *source
	backed bool
	item   Item
	// attachment and attachmentHeld are set for attach and detach.
	attachment     Attachment
	attachmentHeld bool
}

func itemOf(s state.Storage) Item {
	item := Item{Ref: s.Ref, Scope: s.Scope, Slot: s.Slot, Request: s.Request, GrowTo: s.GrowTo}
	if item.Request.Import == state.NoImport {
		item.Request.Import = ""
	}
	if s.Info != nil {
		item.Info = *s.Info
	}
	return item
}

func (d *driver) task(p *pass, s step) (_ *task, err error) {
	t := &task{driver: d, Storage: p.Spec, pass: p, item: itemOf(p.Spec)}
	if t.source, t.backed, err = d.choose(p.Spec); err != nil {
		return nil, backoff.Permanent(err)
	}
	for _, a := range t.Attachments {
		if a.UID == s.attachment {
			t.attachment, t.attachmentHeld = attachmentOf(t.item, a), slices.Contains(a.Holds, d.config.Hold)
		}
	}
	return t, nil
}

func attachmentOf(item Item, a state.Attachment) Attachment {
	attachment := Attachment{Item: item, UID: a.UID, Host: a.Host, Path: a.Path, ReadOnly: a.ReadOnly}
	if a.Info != nil {
		attachment.Info = *a.Info
	}
	return attachment
}

// take creates, grows, attaches or detaches. A positive wait says that the step is to be
// taken again then.
func (d *driver) take(ctx context.Context, p *pass, s step, passSlot slot.Slot) (wait time.Duration, _ error) {
	t, err := d.task(p, s)
	if err != nil {
		return 0, err
	}
	t.slot = passSlot
	switch s.operation {
	case create:
		return 0, t.create(ctx)
	case grow:
		return 0, t.grow(ctx)
	case attach:
		return t.attach(ctx)
	default:
		return t.detach(ctx)
	}
}

func (d *driver) validate(ctx context.Context, p *pass) error {
	t, err := d.task(p, step{operation: create})
	if err != nil {
		return err
	}
	if size := t.Request.Size; size == 0 || size > maxSize {
		err = invalid.Errorf("size %s: must be above zero and at most %s", size, maxSize)
	}
	// A host's own State may hold anything.
	if err = cmp.Or(err, t.Ref.UID.Validate(), t.Request.Validate()); err == nil {
		err = t.source.Validate(ctx, t.item)
	}
	return provision.CloudError("validating", err)
}

func (t *task) create(ctx context.Context) error {
	if t.Info != nil {
		return nil
	}
	var info state.StorageInfo
	if err := t.pass.Write(func() (err error) {
		info, err = t.createOrImport(ctx)
		return err
	}); err != nil {
		return errors.Annotate(err, string(create))
	}
	t.slot.Release()
	return t.record(ctx, info)
}

func (t *task) record(ctx context.Context, info state.StorageInfo) error {
	if _, isStatic := t.source.Source.(static); info.ProviderID == "" && !isStatic {
		return errors.New("the provider gave no ID")
	}
	if t.backed {
		info.Volume = info.ProviderID
	}
	t.item.Info, t.attachment.Item.Info = info, info
	return errors.Annotate(t.config.State.RecordStorage(ctx, t.Ref, info), "recording storage")
}

func (t *task) attach(ctx context.Context) (time.Duration, error) {
	uid := t.attachment.UID
	if !t.attachmentHeld {
		t.slot.Release()
		if err := t.config.State.HoldAttachment(ctx, t.Ref, uid, t.config.Hold); err != nil || !t.slot.Reacquire() {
			return 0, provisioner.WrapStateError("holding attachment", err)
		}
	}
	var info state.AttachmentInfo
	err := t.pass.WritePart(t.part(), func() (err error) {
		info, err = t.source.attach(ctx, t.attachment)
		return err
	})
	if err == nil && t.backed {
		var wait time.Duration
		if info, wait, err = t.mount(ctx, info.Device); wait > 0 {
			return wait, nil
		}
	}
	if err != nil {
		return 0, provision.CloudError(string(attach), err)
	}
	recorded := slices.ContainsFunc(t.Attachments, func(a state.Attachment) bool {
		return a.UID == uid && a.Info != nil && *a.Info == info && !a.Stale
	})
	if !recorded {
		t.slot.Release()
		if err := t.config.State.RecordAttachment(ctx, t.Ref, uid, info); err != nil {
			return 0, provisioner.WrapStateError("recording attachment", err)
		}
	}
	if now := attachedNow(t.pass); !slices.Contains(*now, uid) {
		*now = append(*now, uid)
	}
	return 0, nil
}

// mount puts a filesystem on an attached volume if it has never had one, and
// mounts it.
func (t *task) mount(ctx context.Context, path string) (info state.AttachmentInfo, wait time.Duration, err error) {
	if path == "" {
		return info, 0, errors.New("the provider gave no device")
	}
	// A format that is still under way would wipe whatever is written before it lands.
	if wait := t.pass.PartSettling(formatting); wait > 0 && !t.Info.Formatted {
		return info, wait, nil
	}
	device := Device{Path: path, Attachment: t.attachment}
	content, err := t.mounter.Probe(ctx, device)
	switch {
	case err != nil:
		return info, 0, errors.Annotate(err, "probing")
	case content == Blank && t.Info.Formatted:
		return info, 0, invalid.Errorf("device %s had a filesystem and is now blank; it is not formatted again", path)
	case content == Blank:
		if err := t.pass.WritePart(formatting, func() error { return t.mounter.Format(ctx, device) }); err != nil {
			return info, 0, errors.Annotate(err, "formatting")
		}
	case content != Mountable:
		return info, 0, invalid.Errorf("device %s holds data that cannot be mounted; it is left as it is", path)
	}
	if formatted := t.item.Info; !formatted.Formatted {
		formatted.Formatted = true
		if err := t.record(ctx, formatted); err != nil {
			return info, 0, err
		}
	}
	if err := t.growBeforeMount(ctx, Device{Path: path, Attachment: t.attachment}); err != nil {
		return info, 0, err
	}
	err = t.pass.WritePart(t.part(), func() (err error) {
		info, err = t.mounter.Mount(ctx, Device{Path: path, Attachment: t.attachment})
		return err
	})
	info.Device = path
	return info, 0, errors.Annotate(err, "mounting")
}

func (t *task) detach(ctx context.Context) (time.Duration, error) {
	// The other attachments are made again, since one may share this one's path.
	*attachedNow(t.pass) = nil
	wait := t.pass.PartSettling(t.part())
	// A detach that lands late could undo the next attachment, so it must settle too.
	err := t.pass.WritePart(t.part(), func() error {
		if t.backed {
			if err := t.mounter.Unmount(ctx, t.attachment); err != nil {
				return errors.Annotate(err, "unmounting")
			}
		}
		_, err := t.source.detach(ctx, t.attachment)
		return err
	})
	if t.backed && !t.item.Info.Formatted {
		wait = max(wait, t.pass.PartSettling(formatting))
	}
	if err != nil || wait > 0 {
		return wait, provisioner.WrapCleanUpError(string(detach), err)
	}
	t.slot.Release()
	return 0, errors.Annotate(t.config.State.LiftAttachmentHold(ctx, t.Ref, t.attachment.UID, t.config.Hold), "lifting hold")
}

func (t *task) part() provision.Part { return provision.Part("attachment " + t.attachment.UID) }

func (t *task) destroy(ctx context.Context) (gone bool, _ error) {
	// State must learn that an import was taken, or it would go on offering it.
	if t.item.Request.Import != "" {
		wait := t.pass.Settling()
		if err := t.recordIfMade(ctx); err != nil {
			return false, err
		}
		// One that is still in flight could land between that look and the destruction.
		if t.item.Info.ProviderID == "" && wait > 0 {
			t.pass.RequeueAfter(wait)
			return false, nil
		}
	}
	return t.source.destroy(ctx, t.item)
}

// release records what it finds before it lets go. Once the tags are off, the
// record is the only way back to the data.
func (t *task) release(ctx context.Context) (gone bool, _ error) {
	if wait := t.pass.Settling(); wait > 0 {
		t.pass.RequeueAfter(wait)
		return false, nil
	}
	if err := t.recordIfMade(ctx); err != nil {
		return false, err
	}
	_, err := t.source.release(ctx, t.item)
	return err == nil, err
}

// recordIfMade records what a create of unknown outcome has made.
func (t *task) recordIfMade(ctx context.Context) error {
	if t.Info != nil {
		return nil
	}
	info, found, err := t.source.Find(ctx, t.item)
	if err != nil || !found {
		return err
	}
	if t.item.Request.Import != "" {
		t.findings.imported(t.name, t.Request.Import)
	}
	return t.record(ctx, info)
}
