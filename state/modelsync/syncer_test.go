package modelsync

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func TestFileThatKeepsChangingIsNotApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, newMemoryStore(t), webModel+dbEntry)
		for range 3 {
			for _, part := range []string{webModel, "", webModel} {
				f.writeInPlace(part)
				synctest.Sleep(900 * time.Millisecond)
			}
			f.editInPlace(webModel + dbEntry)
		}
		assert.Equal(t, map[string]int{"web": 2, "db": 1}, f.getScales())
		assert.Equal(t, []error{nil}, f.takeResults())
	})
}

func TestFileIsNotAppliedUntilItsWriterClosesIt(t *testing.T) {
	for rest, expected := range map[string]map[string]int{"": {"web": 2}, dbEntry: {"web": 2, "db": 1}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, newMemoryStore(t), webModel+dbEntry)
			f.takeResults()

			writer, err := os.Create(f.path)
			require.NoError(t, err)
			_, err = writer.WriteString(webModel)
			require.NoError(t, err)
			synctest.Sleep(5 * time.Second)
			status := f.syncer.Status()
			assert.False(t, status.Current)
			assert.ErrorIs(t, status.Err, errors.NotYetAvailable)
			assert.Len(t, f.takeResults(), 1)
			assert.Len(t, f.getScales(), 2)

			_, err = writer.WriteString(rest)
			require.NoError(t, err)
			require.NoError(t, writer.Close())
			synctest.Sleep(applyDelay)
			f.requireApplied()
			assert.Equal(t, expected, f.getScales())
		})
	}
}

func TestEditWithTheSameSizeAndTimeIsReportedImmediatelyAndApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, newMemoryStore(t), webModel)
		f.writeInPlace(strings.Replace(webModel, "scale: 2", "scale: 7", 1))
		assert.False(t, f.syncer.Status().Current)
		synctest.Sleep(applyDelay)
		f.requireApplied()
		assert.Equal(t, map[string]int{"web": 7}, f.getScales())
	})
}

func TestRefusedFileKeepsTheModelAndIsReportedOnce(t *testing.T) {
	for model, kind := range map[string]error{
		"":                          errors.NotValid,
		"applications: [":           errors.NotValid,
		"model: other\n" + webModel: ErrOtherModel,
		webModel + dbEntry + "        size: 1KiB\n": errors.NotSupported,
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, newMemoryStore(t), webModel+dbEntry)
			f.createStorage()
			f.takeResults()
			f.editInPlace(model)
			synctest.Sleep(5 * time.Second)
			status := f.syncer.Status()
			assert.True(t, status.Current)
			assert.ErrorIs(t, status.Err, kind)
			assert.Len(t, f.takeResults(), 1)
			assert.Len(t, f.getScales(), 2)

			f.editInPlace(webModel + dbEntry)
			f.requireApplied()
		})
	}
}

// fullDisk is a backend whose commits fail while isFull is set.
type fullDisk struct{ isFull atomic.Bool }

func (*fullDisk) Load(func(backend.Record) error) (revision backend.Revision, _ error) {
	return revision, nil
}
func (*fullDisk) Close() error { return nil }

func (d *fullDisk) Commit(backend.Revision, []backend.Record) error {
	if d.isFull.Load() {
		return syscall.ENOSPC
	}
	return nil
}

func TestFailedWriteIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := new(fullDisk)
		records, err := storetest.OpenBackend(disk, store.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, records.Close()) })
		f := newFixture(t, records, webModel)
		f.takeResults()

		disk.isFull.Store(true)
		f.editInPlace(webModel + dbEntry)
		synctest.Sleep(time.Minute)
		status := f.syncer.Status()
		assert.False(t, status.Current)
		assert.ErrorIs(t, status.Err, syscall.ENOSPC)
		assert.Len(t, f.takeResults(), 1)

		disk.isFull.Store(false)
		synctest.Sleep(2 * retryPolicy.Max)
		f.requireApplied()
		assert.Len(t, f.getScales(), 2)
	})
}

func TestUnnamedModelFromAnotherFileIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blogModel = "applications: {blog: {image: blog}}"
		f := newFixture(t, newMemoryStore(t), webModel)
		f.stop()
		f.path = filepath.Join(t.TempDir(), "other.yaml")
		f.writeInPlace(blogModel)
		f.start()
		assert.ErrorIs(t, f.syncer.Status().Err, ErrOtherModel)
		_, err := f.syncer.Plan(t.Context(), "draft.yaml", []byte(blogModel))
		assert.ErrorContains(t, err, "draft.yaml: seems to be another model")

		f.editInPlace("applications: {}")
		f.editInPlace(blogModel)
		assert.Equal(t, map[string]int{"blog": 1}, f.getScales())
	})
}

func TestDependantsStartAfterTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, newMemoryStore(t), webModel+dbEntry)
		f.stop()
		f.writeInPlace(webModel)
		source := WatchFile(f.path, defaults)
		defer source.Close()
		syncer, err := New(Config{Store: f.store, Source: source, Dir: f.dir})
		require.NoError(t, err)

		supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{})
		require.NoError(t, err)
		scales := make(chan map[string]int, 1)
		require.NoError(t, supervisor.Add(worker.Child{Name: "model", SignalsReady: true, Run: syncer.Run}))
		require.NoError(t, supervisor.Add(worker.Child{Name: "units", Needs: []string{"model"}, Run: func(context.Context) error {
			scales <- f.getScales()
			return nil
		}}))
		assert.Equal(t, map[string]int{"web": 2}, <-scales)
		require.NoError(t, worker.Stop(supervisor))
	})
}
