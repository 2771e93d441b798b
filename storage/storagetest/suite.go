package storagetest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// Harness gives [TestProvider] a provider with no storage. Only Provider is
// required; a case that needs a missing hook is skipped.
type Harness struct {
	Provider storage.Provider
	// Size and Attributes go in every request. Size defaults to 16MiB.
	Size       state.Size
	Attributes map[string]string
	// Patience is how long a call may go on being NotYetAvailable, or a Destroy
	// not gone. Default 30s.
	Patience time.Duration

	// Write puts a short text on attached storage, and Read returns it, or "" if
	// there is none. For a filesystem at has a Path, and for a volume only a Device.
	// Without them no data is checked.
	Write func(at state.AttachmentInfo, text string) error
	Read  func(at state.AttachmentInfo) (string, error)

	// Restart returns a new provider for the same model, as after a crash.
	Restart func() storage.Provider
	// Neighbour returns a provider for another model in the same cloud.
	Neighbour func() storage.Provider
	// Reboot undoes every attachment behind the provider's back.
	Reboot func()
	// Lose deletes what holds a detached item's data, behind the provider's back.
	Lose func(state.StorageInfo)
}

// form is one way in which a provider gives storage.
type form struct {
	name   string
	kind   state.StorageKind
	backed bool
}

func (f form) source(p storage.Provider) storage.Source {
	switch {
	case f.backed && p.Mounter == nil:
		return nil
	case f.backed || f.kind == state.Volume:
		return p.Volumes
	}
	return p.Filesystems
}

// TestProvider checks each form of storage that a provider gives: filesystems,
// volumes, and filesystems on volumes. It calls newHarness in each subtest, and
// destroys what it made before the harness's clean-ups run.
func TestProvider(t *testing.T, newHarness func(*testing.T) Harness) {
	var offered []form
	t.Run("HasASource", func(t *testing.T) {
		provider := newHarness(t).Provider
		for _, f := range []form{{"Filesystems", state.Filesystem, false}, {"Volumes", state.Volume, false}, {"FilesystemsOnVolumes", state.Filesystem, true}} {
			if f.source(provider) != nil {
				offered = append(offered, f)
			}
		}
		require.NotEmpty(t, offered, "a static provider gets no calls, and so has no contract")
	})
	for _, f := range offered {
		t.Run(f.name, func(t *testing.T) {
			for _, c := range slices.Concat(cases, orphanCases, growthCases) {
				if c.backedOnly && !f.backed {
					continue
				}
				t.Run(c.name, func(t *testing.T) {
					h := newHarness(t)
					c.run(&suite{Harness: h, form: f, t: t, source: f.source(h.Provider)})
				})
			}
		})
	}
}

// suite calls a provider as the provisioner would.
type suite struct {
	Harness
	form
	t      *testing.T
	source storage.Source
	items  int
}

// ctx outlasts the test, for its clean-ups.
func (s *suite) ctx() context.Context { return context.WithoutCancel(s.t.Context()) }

func (s *suite) need(hook string, set bool) {
	if !set {
		s.t.Skipf("the harness has no %s", hook)
	}
}

// patiently returns the first outcome of call that is not NotYetAvailable.
func (s *suite) patiently(call func() error) error {
	for deadline := time.Now().Add(cmp.Or(s.Patience, 30*time.Second)); ; time.Sleep(20 * time.Millisecond) {
		if err := call(); !errors.Is(err, errors.NotYetAvailable) || time.Now().After(deadline) {
			return err
		}
	}
}

func (s *suite) must(what string, call func() error) {
	s.t.Helper()
	require.NoError(s.t, s.patiently(call), what)
}

// item returns the record of a unit's storage, each time for a new application.
func (s *suite) item() storage.Item {
	s.items++
	app := state.Ref{UID: state.NewUID(), Name: fmt.Sprint("app", s.items)}
	item := storage.Item{
		Ref: state.Ref{UID: state.NewUID(), Name: app.Name + "/data/0"}, Scope: state.Scope{Application: app}, Slot: state.Slot{Storage: "data"},
		Request: state.StorageRequest{
			Kind: s.kind, Provider: "tested", Size: cmp.Or(s.Size, 16*state.MiB), Attributes: s.Attributes, VolumeBacked: s.backed,
		},
	}
	return item
}

func (s *suite) importOf(released storage.Item) storage.Item {
	item := s.item()
	item.Request.Import = released.Info.ProviderID
	return item
}

func (s *suite) tryCreate(item storage.Item) (storage.Item, error) {
	asked := item
	s.t.Cleanup(func() { s.destroy(asked) })
	err := s.patiently(func() (err error) {
		if err = s.source.Validate(s.ctx(), asked); err == nil {
			item.Info, err = s.source.Create(s.ctx(), asked)
		}
		return err
	})
	if s.backed {
		item.Info.Volume = item.Info.ProviderID
	}
	return item, err
}

func (s *suite) create(item storage.Item) storage.Item {
	s.t.Helper()
	item, err := s.tryCreate(item)
	require.NoError(s.t, err, "Create")
	require.NotEmpty(s.t, item.Info.ProviderID, "Create gave no ID")
	return item
}

// unrecorded returns an item as it is after a crash between create and record.
func unrecorded(item storage.Item) storage.Item {
	item.Info = state.StorageInfo{}
	return item
}

func (s *suite) exists(item storage.Item) bool {
	s.t.Helper()
	_, found, err := s.source.Find(s.ctx(), item)
	require.NoError(s.t, err, "Find")
	return found
}

func attachmentOf(item storage.Item) storage.Attachment {
	return storage.Attachment{Item: item, UID: state.NewUID(), Host: state.Host{Unit: item.Scope.Application.Name + "/0"}}
}

func (s *suite) tryAttach(a storage.Attachment) (storage.Attachment, error) {
	asked := a
	s.t.Cleanup(func() { s.detach(asked) })
	err := s.patiently(func() (err error) {
		a.Info, err = s.source.Attach(s.ctx(), asked)
		return err
	})
	if err != nil || !s.backed {
		return a, err
	}
	mounter, device := s.Provider.Mounter, storage.Device{Path: a.Info.Device, Attachment: asked}
	content, err := mounter.Probe(s.ctx(), device)
	if err == nil && content == storage.Blank {
		err = mounter.Format(s.ctx(), device)
	}
	if err == nil {
		device.Attachment.Item.Info.Formatted = true
		a.Info, err = mounter.Mount(s.ctx(), device)
	}
	a.Info.Device = device.Path
	return a, err
}

func (s *suite) attach(a storage.Attachment) storage.Attachment {
	s.t.Helper()
	a, err := s.tryAttach(a)
	require.NoError(s.t, err, "Attach")
	return a
}

func (s *suite) detach(a storage.Attachment) {
	s.t.Helper()
	if s.backed {
		s.must("Unmount", func() error { return s.Provider.Mounter.Unmount(s.ctx(), a) })
	}
	s.must("Detach", func() error { return s.source.Detach(s.ctx(), a) })
}

func (s *suite) destroy(item storage.Item) {
	s.t.Helper()
	s.destroyWith(s.source, item)
}

func (s *suite) destroyWith(source storage.Source, item storage.Item) {
	s.t.Helper()
	s.must("Destroy", func() error {
		gone, err := source.Destroy(s.ctx(), item)
		if err == nil && !gone {
			return errors.NotYetAvailablef("the end of %s", item.Ref)
		}
		return err
	})
}

func (s *suite) release(item storage.Item) {
	s.t.Helper()
	s.must("Release", func() error { return s.source.Release(s.ctx(), item) })
}

// filled returns a detached item that holds text.
func (s *suite) filled(text string) storage.Item {
	s.t.Helper()
	item := s.create(s.item())
	a := s.attach(attachmentOf(item))
	s.write(a, text)
	s.detach(a)
	return item
}

func (s *suite) write(a storage.Attachment, text string) {
	s.t.Helper()
	if s.Write != nil {
		require.NoError(s.t, s.Write(a.Info, text), "the harness's Write")
	}
}

// holds checks that an item can be attached, and what is on it.
func (s *suite) holds(item storage.Item, text string) {
	s.t.Helper()
	a := s.attach(attachmentOf(item))
	s.reads(a, text)
	s.detach(a)
}

func (s *suite) reads(a storage.Attachment, text string) {
	s.t.Helper()
	if s.Write != nil && s.Read != nil {
		got, err := s.Read(a.Info)
		require.NoError(s.t, err, "the harness's Read")
		require.Equal(s.t, text, got, "the data on %s", a.Item.Ref)
	}
}

// lists checks what a source that is a Lister names.
func (s *suite) lists(source storage.Source, want ...state.Ref) {
	s.t.Helper()
	if lister, ok := broker.As[storage.Lister](source); ok {
		got, err := lister.List(s.ctx())
		require.NoError(s.t, err, "List")
		require.ElementsMatch(s.t, want, got, "List")
	}
}
