//go:build linux || darwin

package loop

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

var losetup = metadir.Program{Name: "losetup", Package: "util-linux"}

// markPrefix and an attachment's UID name the file which says that it uses the
// volume's device.
const markPrefix = "attached-"

// device is a loop device that a volume's file backs, or did until it was deleted.
type device struct {
	path     string
	readOnly bool
	deleted  bool
	// leaving says that it goes when its last user closes it.
	leaving bool
}

func (s source) Attach(ctx context.Context, a storage.Attachment) (info state.AttachmentInfo, _ error) {
	if err := cmp.Or(supported(), a.UID.Validate()); err != nil {
		return info, err
	}
	tag, err := s.requireVolume(a.Item)
	if err != nil {
		return info, err
	}
	lock, err := metadir.LockDir(ctx, s.home(tag.ID))
	if err != nil {
		return info, err
	}
	defer lock.Release()

	// A filesystem is made read-only by its mount. Its device must take the format
	// and, after a crash, the journal.
	readOnly := a.ReadOnly && a.Item.Request.Kind != state.Filesystem
	path, err := usableDevice(s.file(tag.ID), readOnly)
	if err == nil {
		err = createMark(s.home(tag.ID), a.UID)
	}
	if err == nil && path == "" {
		path, err = setUpDevice(ctx, lock, s.file(tag.ID), readOnly)
	}
	if err != nil {
		return info, err
	}
	disableDiscard(path)
	s.metadir.Monitor.Expect(a.Item.Ref, string(a.UID), deviceProbe(path, s.file(tag.ID)))
	return state.AttachmentInfo{Device: path, ReadOnly: a.ReadOnly}, nil
}

// createMark needs no temporary file, because a mark is empty. It removes those that
// were left by earlier releases. The caller holds the lock on home.
func createMark(home string, attachment state.UID) error {
	atomicfile.RemoveAllTemporary(home)
	file, err := os.OpenFile(filepath.Join(home, markPrefix+string(attachment)), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(file.Close(), atomicfile.SyncDir(home))
}

// setUpDevice returns the path of a new device for file. losetup inherits lock, so one
// that outlives this host ends before the next host lists the devices.
func setUpDevice(ctx context.Context, lock metadir.Lock, file string, readOnly bool) (path string, err error) {
	err = metadir.Patiently(ctx, func() (retry bool, err error) {
		args := []string{"--show", "--find", file}
		reserved, release := reserveDevice()
		defer release()
		if reserved != "" {
			args[1] = reserved
		}
		if readOnly {
			args = append([]string{"--read-only"}, args...)
		}
		path, err = losetup.Run(ctx, lock.File, args...)
		// Another process may have taken or removed the reserved device.
		return err != nil && reserved != "", err
	})
	return path, err
}

// usableDevice returns the device that file has, or nothing if it needs one.
func usableDevice(file string, readOnly bool) (string, error) {
	found, err := devices(file)
	for _, d := range found {
		switch {
		case d.deleted:
			continue
		case d.leaving:
			return "", fmt.Errorf("device %s is still being detached", d.path)
		case d.readOnly != readOnly:
			return "", errors.NewAlreadyExists(nil, fmt.Sprintf("device %s cannot be both read-only and writable", d.path))
		}
		return d.path, nil
	}
	return "", err
}

func (s source) Detach(ctx context.Context, a storage.Attachment) error {
	s.metadir.Monitor.Drop(a.Item.Ref, string(a.UID))
	tag, found, err := s.metadir.Find(a.Item)
	if !found {
		return err
	}
	return s.detach(ctx, tag.ID, func(uid state.UID) bool { return uid == a.UID })
}

// detachAll also undoes the attachments whose holds were forced off.
func (s source) detachAll(ctx context.Context, id state.ProviderID) error {
	return s.detach(ctx, id, func(state.UID) bool { return true })
}

// detach takes off the marks of the attachments that are going, and the device if
// none stays.
func (s source) detach(ctx context.Context, id state.ProviderID, going func(state.UID) bool) error {
	if there, err := metadir.IsDir(s.home(id)); there {
		lock, err := metadir.LockDir(ctx, s.home(id))
		if err != nil {
			return err
		}
		defer lock.Release()
		if shared, err := unmark(s.home(id), going); err != nil || shared {
			return err
		}
	} else if err != nil && !errors.Is(err, errors.NotValid) {
		return err
	}
	// The kernel accepts the request for a device that is in use, and acts on it
	// later. Only the device's absence is proof.
	detached := map[string]bool{}
	defer func() {
		for path := range detached {
			removeDevice(path)
		}
	}()
	return metadir.Patiently(ctx, func() (bool, error) {
		found, err := devices(s.file(id))
		if err != nil || len(found) == 0 {
			return false, err
		}
		for _, d := range found {
			detached[d.path] = true
			if err := d.detach(s.file(id)); err != nil {
				return false, err
			}
		}
		return true, fmt.Errorf("device %s is still in use", found[0].path)
	})
}

func unmark(home string, going func(state.UID) bool) (shared bool, _ error) {
	entries, err := os.ReadDir(home)
	for _, entry := range entries {
		switch uid, isMark := strings.CutPrefix(entry.Name(), markPrefix); {
		case isMark && going(state.UID(uid)):
			err = cmp.Or(err, os.Remove(filepath.Join(home, entry.Name())))
		case isMark:
			shared = true
		}
	}
	return shared, cmp.Or(err, atomicfile.SyncDir(home))
}
