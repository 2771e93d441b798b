package host

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state/store"
)

// newMovedHost runs a host on a state file, and moves its model, with a scale of 1, to a
// database. It returns that host as a replica that has not started.
func newMovedHost(t *testing.T, beforeBackup func(dir string)) *testReplica {
	r := newTestReplica(t, "a", modelWithScale(1))
	d := datadir.Directory{Path: r.directory, Store: openFile(t, r.directory), Source: r.file.watch()}
	_, stop := startHost(t, d, r.cloud)
	synctest.Sleep(2 * applyDelay)
	stop()

	beforeBackup(r.directory)
	backup, err := d.Backup(t.Context())
	require.NoError(t, err)
	identity, records, err := storetest.ReadBackup(bytes.NewReader(backup), store.Config{})
	require.NoError(t, err)
	tx, _, err := r.db.Connect().OpenModel(identity.Name).Begin(t.Context(), backend.Position{})
	require.NoError(t, err)
	_, err = tx.Commit(t.Context(), records)
	require.NoError(t, err)
	return r
}

func TestEditAfterAMoveIsAppliedOrIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		newDir, noOrigin bool
		file, scale      int
		notice           string
	}{
		"the host's own directory, and no edit": {file: 1, scale: 1},
		"the host's own directory, and an edit": {file: 2, scale: 2},
		"a new directory, and the same file":    {newDir: true, file: 1, scale: 1},
		"a new directory, and another file":     {newDir: true, file: 2, scale: 1, notice: "another version"},
		"a backup that names no file":           {noOrigin: true, file: 2, scale: 1, notice: "not known"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newMovedHost(t, func(dir string) {
					if c.noOrigin {
						require.NoError(t, os.Remove(filepath.Join(dir, "chandler-origin.json")))
					}
				})
				if c.newDir {
					r.directory = t.TempDir()
				}
				r.edit(modelWithScale(c.file))
				r.start()
				notice := r.requireLeaderWithScale(c.scale).ModelNotice
				assert.Contains(t, notice, c.notice)
				assert.Equal(t, c.notice == "", notice == "", notice)
			})
		})
	}
}

func TestMovedHostThatStartsLateRevertsNoEdit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newMovedHost(t, func(string) {})
		a.edit(modelWithScale(2))
		b := a.newPeer("b", modelWithScale(1))
		b.start()
		b.edit(modelWithScale(3))
		b.kill()
		a.start()
		assert.NotEmpty(t, a.requireLeaderWithScale(3).ModelNotice)
	})
}
