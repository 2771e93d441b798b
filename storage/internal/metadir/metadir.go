//go:build linux || darwin

// Package metadir keeps the metadata directory of the providers that work on this
// machine: who owns each item, and where it may be put.
//
// The layout is stored on users' disks, so it never changes:
//
//	<id>                     a filesystem's default path
//	.tags/<provider>/<id>    a [Tag] as JSON
//	.<provider>/             whatever else a provider keeps
//
// A copy that was made while storage was mounted has plain files in the mount points.
// A mount would hide them, so such an attachment fails until they are moved away.
package metadir

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/monitor"
)

const tagsDir = ".tags"

// Config is that of every provider here.
type Config struct {
	Model state.Model
	Dir   string
	Tags  map[string]string
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate(provider string) error {
	if c.Dir == "" {
		return invalid.Errorf("%s: Dir must be set", provider)
	}
	return errors.Annotatef(c.Model.Validate(), "%s: Model", provider)
}

// Metadata is what one provider records of its items in a storage directory.
type Metadata struct {
	Dir
	Monitor  monitor.Monitor
	config   Config
	provider string
}

// New creates the storage directory if it is missing, and removes the temporary files
// of tag writes that were killed.
func New(provider string, config Config) (*Metadata, error) {
	if err := config.Validate(provider); err != nil {
		return nil, err
	}
	dir, err := OpenDir(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("%s: Dir: %w", provider, err)
	}
	s := &Metadata{Dir: dir, config: config, provider: provider}
	s.removeTemporaryTags()
	return s, nil
}

// Tag is what is known of an item. It is written before the item is made and
// removed after it is destroyed, so that no crash leaves data that is nobody's.
type Tag struct {
	ID   state.ProviderID `json:"id"`
	Size state.Size       `json:"size"`
	// Owner and Tags are empty once the item is released.
	Owner state.Ref         `json:"owner,omitzero"`
	Tags  map[string]string `json:"tags,omitempty"`
	// Formatted says that, under an earlier owner, a volume had a filesystem or may
	// have had one. A state file that is restored or lost no longer knows.
	Formatted bool `json:"formatted,omitempty"`
}

var (
	validID  = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,199}$`)
	notForID = regexp.MustCompile(`[^a-z0-9]+`)
)

// newID starts with the item's name, for people who look at the directory.
func newID(ref state.Ref) state.ProviderID {
	name := notForID.ReplaceAllString(ref.Name, "-")
	return state.ProviderID(strings.TrimLeft(name[:min(len(name), 100)]+"-"+string(ref.UID), "-"))
}

// Validate refuses what no provider here can do.
func (s *Metadata) Validate(item storage.Item) error {
	if id := item.Request.Import; id != "" && !validID.MatchString(string(id)) {
		return invalid.Errorf("import %q: must be the ID of released %s storage", id, s.provider)
	}
	for name := range item.Request.Attributes {
		return errors.NotSupportedf("attribute %q of %s storage", name, s.provider)
	}
	return item.Ref.UID.Validate()
}

func (s *Metadata) tagPath(id state.ProviderID) string {
	return s.Join(tagsDir, s.provider, string(id))
}

func (s *Metadata) read(id state.ProviderID) (tag Tag, found bool, _ error) {
	if !validID.MatchString(string(id)) {
		return tag, false, nil
	}
	data, err := os.ReadFile(s.tagPath(id))
	if err != nil {
		return tag, false, unlessMissing(err)
	}
	if err := json.Unmarshal(data, &tag); err != nil || tag.ID != id {
		return tag, false, fmt.Errorf("%s is damaged, so its storage is left as it is", s.tagPath(id))
	}
	return tag, true, nil
}

func (s *Metadata) write(tag Tag) error {
	data, err := json.Marshal(tag)
	if err != nil {
		return err
	}
	lock, err := lockFile(context.Background(), s.Join(tagsDir), unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer lock.Release()
	return atomicfile.Write(s.tagPath(tag.ID), data)
}

// removeTemporaryTags does nothing while any process holds the shared lock of a tag write.
func (s *Metadata) removeTemporaryTags() {
	if lock, locked := TryLockDir(s.Join(tagsDir)); locked {
		defer lock.Release()
		atomicfile.RemoveAllTemporary(s.Join(tagsDir, s.provider))
	}
}

// ID returns the ID that an item has, or will have once it is made.
func ID(item storage.Item) state.ProviderID {
	return cmp.Or(item.Info.ProviderID, item.Request.Import, newID(item.Ref))
}

func (s *Metadata) owns(tag Tag, item storage.Item) bool {
	return tag.Owner.UID == item.Ref.UID && broker.Owns(s.config.Model, tag.Tags)
}

// Find returns the tag that has an item's UID.
func (s *Metadata) Find(item storage.Item) (_ Tag, found bool, _ error) {
	tag, found, err := s.read(ID(item))
	if !found || !s.owns(tag, item) {
		return Tag{}, false, err
	}
	return tag, true, nil
}

// Need is Find for an item that must be there.
func (s *Metadata) Need(item storage.Item) (Tag, error) {
	tag, found, err := s.Find(item)
	if err == nil && !found {
		err = errors.NotFoundf("%s storage %q", s.provider, ID(item))
	}
	return tag, err
}

// Claim returns an item's tag, which it writes if need be. For an import it takes
// over a released tag or an orphan's, if has says that the data is still there.
// Before it takes an orphan's it calls detach, unless that is nil.
func (s *Metadata) Claim(item storage.Item, has func(state.ProviderID) (bool, error), detach func(state.ProviderID) error) (Tag, error) {
	if err := s.Validate(item); err != nil {
		return Tag{}, err
	}
	dir, err := s.Make(tagsDir, s.provider)
	if err != nil {
		return Tag{}, err
	}
	id, importing := ID(item), item.Request.Import != ""
	if importing {
		// Two records, even in two processes, must not both win.
		lock, err := os.Open(dir)
		if err != nil {
			return Tag{}, err
		}
		defer func() { _ = lock.Close() }()
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
			return Tag{}, fmt.Errorf("locking %s: %w", dir, err)
		}
	}
	tag, tagged, err := s.read(id)
	if err != nil || tagged && s.owns(tag, item) {
		return tag, err
	}
	there, err := has(id)
	orphan := s.isOrphanFor(tag, item)
	switch {
	case err != nil:
		return Tag{}, err
	case tag.Owner.UID != "" && !orphan:
		return Tag{}, s.refusal(tag, item)
	case !importing && (tagged || there):
		return Tag{}, errors.AlreadyExistsf("%s storage %q", s.provider, id)
	case importing && (!tagged || !there):
		return Tag{}, errors.NotFoundf("released %s storage %q", s.provider, id)
	case importing && item.Request.Size < tag.Size:
		return Tag{}, invalid.Errorf("size %s: must not be below the %s that %q has", item.Request.Size, tag.Size, id)
	}
	if orphan && detach != nil {
		if err := detach(id); err != nil {
			return Tag{}, fmt.Errorf("detaching the orphan %q: %w", id, err)
		}
	}
	tag = Tag{
		ID: id, Size: cmp.Or(tag.Size, item.Request.Size), Formatted: tag.Formatted || orphan,
		Owner: item.Ref, Tags: broker.Tags(s.config.Model, item.Scope.Application.UID, s.config.Tags),
	}
	return tag, s.write(tag)
}

// Release takes an item's owner off its tag, or drops the tag if has says that
// there is no data.
func (s *Metadata) Release(item storage.Item, has func(state.ProviderID) (bool, error)) error {
	tag, found, err := s.Find(item)
	if !found {
		return err
	}
	switch there, err := has(tag.ID); {
	case err != nil:
		return err
	case !there:
		return s.drop(tag)
	}
	if item.Info.Volume != "" {
		// A growth that was cancelled has enlarged the volume, but not its filesystem.
		tag.Size = min(tag.Size, cmp.Or(item.Info.Size, tag.Size))
	}
	released := Tag{ID: tag.ID, Size: tag.Size, Formatted: tag.Formatted || item.Info.Formatted}
	return OverwriteIfFull(s.write(released), s.tagPath(tag.ID), released)
}

// Destroy calls destroy if the item has a tag, and then drops that.
func (s *Metadata) Destroy(item storage.Item, destroy func(state.ProviderID) error) (gone bool, _ error) {
	tag, found, err := s.Find(item)
	if found {
		if err = destroy(tag.ID); err == nil {
			err = s.drop(tag)
		}
	}
	return err == nil, err
}

func (s *Metadata) drop(tag Tag) error {
	if err := os.Remove(s.tagPath(tag.ID)); err != nil {
		return unlessMissing(err)
	}
	return atomicfile.SyncDir(filepath.Dir(s.tagPath(tag.ID)))
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}
