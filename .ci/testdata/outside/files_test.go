package outside

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/stretchr/testify/require"
)

// faultyDisk is a real directory whose calls a sweep can make go wrong.
type faultyDisk struct {
	dir    Dir
	faults *provisiontest.Faults
}

func (d faultyDisk) Write(ctx context.Context, ref state.Ref, want Content) (Path, error) {
	return provisiontest.Call(ctx, d.faults, "Write", ref.Name, func() (Path, error) { return d.dir.Write(ctx, ref, want) })
}

func (d faultyDisk) Remove(ctx context.Context, ref state.Ref) (bool, error) {
	return provisiontest.Call(ctx, d.faults, "Remove", ref.Name, func() (bool, error) { return d.dir.Remove(ctx, ref) })
}

func newStore(t *testing.T) *store.Store {
	st, err := store.New(store.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, st.Close()) })
	return st
}

func contents(t *testing.T, dir string) (all []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		all = append(all, string(data))
	}
	slices.Sort(all)
	return all
}

func TestNoFaultLeaksOrLosesAFile(t *testing.T) {
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		st, dir := newStore(t), t.TempDir()
		files, err := store.Resources[Content, Path](st, "file")
		require.NoError(t, err)
		put := func(name string, owner state.Ref, content Content) {
			_, err := files.Put(t.Context(), store.Resource[Content]{Name: name, Owner: owner, Spec: content})
			require.NoError(t, err)
			time.Sleep(time.Second)
		}
		return provisiontest.World{
			Start: func() (worker.Worker, error) {
				return provision.New(provision.Config[Content, Path]{
					Name: "file", State: provisiontest.WrapState(faults, files), Driver: Files{faultyDisk{Dir(dir), faults}},
					Logger: slog.New(slog.DiscardHandler),
				})
			},
			Edits: func() {
				web, err := st.AddApplication(t.Context(), store.Application{Name: "web"})
				require.NoError(t, err)
				db, err := st.AddApplication(t.Context(), store.Application{Name: "db"})
				require.NoError(t, err)
				put("web.conf", web, "old")
				put("web.conf", web, "new")
				put("db.conf", db, "db")
				require.NoError(t, st.RemoveApplication(t.Context(), db))
			},
			Snapshot: func() string {
				got := fmt.Sprint(contents(t, dir))
				if got != "[new]" {
					faults.Errorf("the files hold %s, want [new]", got)
				}
				return got
			},
		}
	})
}
