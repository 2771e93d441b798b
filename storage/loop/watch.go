//go:build linux || darwin

package loop

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/monitor"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func (s source) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.metadir.Monitor.WatchItems(ctx, sink)
}

func (s source) Check(ctx context.Context, item storage.Item) error {
	if _, err := s.requireVolume(item); err != nil {
		return err
	}
	return s.metadir.Monitor.Check(ctx, item)
}

func (s source) Warning(item storage.Item) string { return s.metadir.Monitor.Warning(item.Ref) }

// requireVolume returns the tag of an item whose file exists, and has the monitor keep
// the file's disk space reserved.
func (s source) requireVolume(item storage.Item) (metadir.Tag, error) {
	tag, err := s.metadir.NeedData(item, s.probe)
	if err != nil {
		return tag, err
	}
	restore := func() error {
		s.metadir.Monitor.Warn(item.Ref, s.restoreReservation(tag.ID))
		return nil
	}
	s.metadir.Monitor.Expect(item.Ref, "reservation", restore)
	return tag, restore()
}

func (s source) probe(id state.ProviderID) error {
	if there, err := s.has(id); !there {
		return cmp.Or(err, s.missing(id))
	}
	return nil
}

// deviceProbe fails unless the device at path shows the file that is now at file.
func deviceProbe(path, file string) monitor.Probe {
	return func() error {
		shows := false
		err := withDevice(path, file, func(d device, _ int) error {
			shows = !d.deleted
			return nil
		})
		if err == nil && !shows {
			return monitor.Lostf("device %s no longer shows %s: detach the storage and attach it again", path, file)
		}
		return err
	}
}
