package boltstore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

const hold state.Hold = "worker"

// deployed returns exposed applications with storage, as provisioners leave them.
func deployed(t *testing.T, s *store.Store, count int) []store.Application {
	ctx, apps := t.Context(), applications(count)
	for i := range apps {
		apps[i].Exposure = &state.Exposure{}
		apps[i].Spec.Storage = map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: state.MiB}}
	}
	require.NoError(t, s.SetApplications(ctx, apps))
	for _, app := range apps {
		ref := refOf(t, s, app.Name)
		require.NoError(t, s.Units().HoldWorkload(ctx, ref, hold))
		require.NoError(t, s.Firewall().HoldFirewall(ctx, ref, hold))
	}
	items, err := s.StorageRecords(ctx)
	require.NoError(t, err)
	for _, item := range items {
		require.NoError(t, s.Storage().HoldStorage(ctx, item.Ref, hold))
		require.NoError(t, s.Storage().RecordStorage(ctx, item.Ref, state.StorageInfo{ProviderID: state.ProviderID(item.Ref.UID)}))
	}
	return apps
}

func refOf(t *testing.T, s *store.Store, name string) state.Ref {
	app, found, err := s.FindApplication(t.Context(), name)
	require.NoError(t, err)
	require.True(t, found, name)
	return app
}

func failure(length int) state.Status {
	return state.Status{Value: state.StatusError, Message: strings.Repeat("x", length)}
}

// useUp makes ever smaller writes, until even the smallest is refused.
func useUp(t *testing.T, write func(n, size int) error) {
	n := 0
	for size := 1 << 16; size > 0; size /= 4 {
		var err error
		for ; err == nil; n++ {
			err = write(n, size)
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
	}
}

func addPadded(t *testing.T, s *store.Store, n, size int) error {
	app := application(fmt.Sprint("extra", n))
	app.Spec.Env["PADDING"] = strings.Repeat("x", size)
	_, err := s.AddApplication(t.Context(), app)
	return err
}

func TestRemovalsAreSavedOnAFullDiskWhateverElseWasTried(t *testing.T) {
	mounttest.EachDisk(t, 16, func(t *testing.T, disk mounttest.Disk) {
		ctx, path := t.Context(), filepath.Join(disk.Dir, "state.db")
		s := open(t, path)
		apps := deployed(t, s, 10)
		require.NoError(t, s.Close())
		makeRoom := disk.Fill()
		s = open(t, path)

		useUp(t, func(n, size int) error { return addPadded(t, s, n, size) })
		noisy, length := refOf(t, s, "app0"), 0
		report := func(app state.Ref, length int) error {
			return s.Units().ReportWorkload(ctx, app, state.WorkloadReport{Generation: 1, Status: failure(length)})
		}
		useUp(t, func(_, size int) error {
			err := report(noisy, length+size)
			if err == nil {
				length += size
			}
			return err
		})
		require.Greater(t, length, 10_000, "additions leave room for reports")
		for i := range 100 {
			require.NoError(t, report(noisy, length-i%2), "a report that is no larger")
		}

		closed := refOf(t, s, "app1")
		require.NoError(t, s.Unexpose(ctx, closed))
		require.NoError(t, s.Firewall().ReportFirewall(ctx, closed, state.FirewallReport{Generation: 2, Status: failure(500)}))
		require.NoError(t, s.Firewall().LiftFirewallHold(ctx, closed, hold))
		require.NoError(t, s.Scale(ctx, closed, 0))

		var going []state.Ref
		for _, app := range apps[1:] {
			going = append(going, refOf(t, s, app.Name))
		}
		require.NoError(t, s.SetApplications(ctx, apps[:1]))
		for _, ref := range going {
			require.NoError(t, report(ref, 1000))
			require.NoError(t, s.Firewall().LiftFirewallHold(ctx, ref, hold))
			require.NoError(t, s.Units().LiftWorkloadHold(ctx, ref, hold))
		}
		items, err := s.StorageRecords(ctx)
		require.NoError(t, err)
		for _, item := range items {
			if item.Life != state.Alive {
				require.NoError(t, s.Storage().ReportStorage(ctx, item.Ref, failure(500)))
				require.NoError(t, s.Storage().LiftStorageHold(ctx, item.Ref, hold))
			}
		}
		released, err := s.ReleasedStorage(ctx)
		require.NoError(t, err)
		assert.Len(t, released, 27)

		makeRoom()
		require.NoError(t, addPadded(t, s, 0, 1<<16))
		require.NoError(t, s.Close())
		assert.Equal(t, []string{"app0", "extra0"}, applicationNames(t, path))
	})
}

func TestEditsThatAlsoAddCannotUseUpTheRoomForRemovals(t *testing.T) {
	mounttest.EachDisk(t, 16, func(t *testing.T, disk mounttest.Disk) {
		s := open(t, filepath.Join(disk.Dir, "state.db"))
		apps := deployed(t, s, 1)
		disk.Fill()
		length := 0
		useUp(t, func(n, size int) error {
			replacement := application(fmt.Sprint("next", n))
			replacement.Spec.Command = []string{strings.Repeat("x", length+size)}
			err := s.SetApplications(t.Context(), append(apps, replacement))
			if err == nil {
				length += size
			}
			return err
		})
		require.NoError(t, s.RemoveModel(t.Context()))
	})
}

func TestWriteThatIsTooLargeForTheDiskGivesItsRoomBack(t *testing.T) {
	mounttest.EachDisk(t, 16, func(t *testing.T, disk mounttest.Disk) {
		s := open(t, filepath.Join(disk.Dir, "state.db"))
		require.ErrorIs(t, s.SetApplications(t.Context(), applications(4000)), syscall.ENOSPC)
		assert.NoError(t, os.WriteFile(filepath.Join(disk.Dir, "other"), make([]byte, 8<<20), 0o600))
	})
}

// copySparse copies the release's file with a hole for each page of zeros.
func copySparse(t *testing.T, path string) {
	data := readFile(t, "../../internal/test/compat/testdata/format-1/state.db")
	file, err := os.Create(path)
	require.NoError(t, err)
	for offset := 0; offset < len(data); offset += pageSize {
		if page := data[offset:][:pageSize]; [pageSize]byte(page) != [pageSize]byte{} {
			_, err := file.WriteAt(page, int64(offset))
			require.NoError(t, err)
		}
	}
	require.NoError(t, file.Truncate(1<<20))
	require.NoError(t, file.Close())
}

func TestReleasedFileOpensOnAFullDiskAndTakesARemoval(t *testing.T) {
	mounttest.EachDisk(t, 16, func(t *testing.T, disk mounttest.Disk) {
		path := filepath.Join(disk.Dir, "state.db")
		copySparse(t, path)
		want := applicationNames(t, path)
		disk.Fill()
		require.Equal(t, want, applicationNames(t, path))
		s := open(t, path)
		assert.NoError(t, s.RemoveModel(t.Context()))
	})
}

func TestFileWithNoReserveDropsOldVersionsForARemoval(t *testing.T) {
	mounttest.EachDisk(t, 16, func(t *testing.T, disk mounttest.Disk) {
		b, _ := mustLoad(t, filepath.Join(disk.Dir, "state.db"))
		defer func() { require.NoError(t, b.Close()) }()
		random := seeded(7)
		for n := range 25 {
			commit(t, b, newRecord(random, n%5, 3000))
		}
		require.NoError(t, b.db.Sync())
		disk.Fill()
		assert.NoError(t, b.CommitFor(backend.Removing, b.head.Revision, []backend.Record{newRecord(random, 0, 20_000)}))
	})
}

func TestFirstWriteFillsTheHolesOfAReleasedFile(t *testing.T) {
	mounttest.EachDisk(t, 16, func(t *testing.T, disk mounttest.Disk) {
		path := filepath.Join(disk.Dir, "state.db")
		copySparse(t, path)
		s := open(t, path)
		require.NoError(t, addPadded(t, s, 0, 1))
		disk.Fill()
		require.NoError(t, addPadded(t, s, 1, 1<<15))
		assert.NoError(t, s.RemoveModel(t.Context()))
	})
}
