package modelsync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/state/store"
)

// The files in Config.Dir. They are overwritten, so their names are unlikely to be a user's.
const (
	originFileName  = "chandler-origin.json"
	replicaFileName = "chandler-replica.json"
	writeFileName   = "chandler-last-write.json"
)

// originRecord is stored by a host whose store is not shared. It is only a hint: a
// directory may lack it, and the store has priority.
type originRecord struct {
	Model state.UID `json:"model"`
	// File is the absolute path of the model file that was last applied, and Digest is of
	// its content at that time.
	File   string `json:"file,omitempty"`
	Digest digest `json:"digest,omitempty"`
}

// toHistory returns the history that a backup of the directory's store has.
func (o originRecord) toHistory() history {
	if o.Digest == "" {
		return nil
	}
	return history{}.withVersion(version{Digest: o.Digest})
}

// replicaRecord is stored by a replica of a shared store.
type replicaRecord struct {
	Model state.Model `json:"model"`
	File  fileCopy    `json:"file"`
}

// jsonFile is a value that is stored in a file.
type jsonFile[T any] struct {
	path         string
	value, saved T
}

// openJSONFile returns a file with the zero value if it is missing or, with an error, unreadable.
func openJSONFile[T any](dir, name string) (*jsonFile[T], error) {
	file := &jsonFile[T]{path: filepath.Join(dir, name)}
	content, err := os.ReadFile(file.path)
	var value T
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return file, nil
	case err != nil:
		return file, err
	case json.Unmarshal(content, &value) != nil:
		return file, fmt.Errorf("%s is damaged: delete it", file.path)
	}
	file.value, file.saved = value, value
	return file, nil
}

// save writes the value if it has changed. It ignores errors, because a full disk must
// prevent neither a start nor an edit. The next call tries again.
func (f *jsonFile[T]) save() {
	if reflect.DeepEqual(f.value, f.saved) {
		return
	}
	if content, err := json.Marshal(f.value); err == nil && atomicfile.WriteAlone(f.path, content) == nil {
		f.saved = f.value
	}
}

func openOriginFile(dir string) *jsonFile[originRecord] {
	file, _ := openJSONFile[originRecord](dir, originFileName) // An unreadable hint counts as absent.
	return file
}

// Origin is what a [Syncer] has recorded in its directory. With it a host can check,
// before it opens a store, which model a directory belongs to. Unknown fields are zero.
type Origin struct {
	// ModelUUID is that of the last unshared store that the directory served.
	ModelUUID state.UID
	// File is the absolute path of the model file that was last applied to that store.
	File string
	// SharedModel is set if the directory belongs to a replica of a shared store.
	SharedModel state.Model
}

// ReadOrigin reads a [Config.Dir], which need not exist. An error concerns only
// SharedModel, and the other fields are still returned.
func ReadOrigin(dir string) (Origin, error) {
	origin := openOriginFile(dir).value
	replica, err := openJSONFile[replicaRecord](dir, replicaFileName)
	return Origin{ModelUUID: origin.Model, File: origin.File, SharedModel: replica.value.Model}, err
}

// PrepareBackup records in an unshared store which model file was last applied from dir.
// If the backup is restored to a database, its replicas can then tell an edited file from
// a stale copy.
func PrepareBackup(ctx context.Context, dir string, records *store.Store) error {
	if records.IsShared() {
		return nil
	}
	expected := openOriginFile(dir).value.toHistory()
	if stored, err := readHistory(ctx, records); err != nil || slices.Equal(stored, expected) {
		return err
	}
	return writeHistory(ctx, records, expected)
}

// ResetAfterRestore discards what dir records about an earlier store. Call it after
// restoring a backup to the unshared store that dir serves.
func ResetAfterRestore(dir string) error {
	origin := openOriginFile(dir)
	origin.value.Digest = ""
	origin.save()
	return os.RemoveAll(filepath.Join(dir, replicaFileName))
}
