//go:build linux || darwin

package boltstore

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/backend"
)

// failWrites makes each write to the backend's file fail, until restore is called.
func failWrites(t *testing.T, b *fileBackend) (restore func()) {
	descriptor := int(b.file.Fd())
	writable, err := unix.Dup(descriptor)
	require.NoError(t, err)
	readOnly, err := os.Open(b.path)
	require.NoError(t, err)
	require.NoError(t, unix.Dup2(int(readOnly.Fd()), descriptor))
	require.NoError(t, readOnly.Close())
	return func() {
		require.NoError(t, unix.Dup2(writable, descriptor))
		require.NoError(t, unix.Close(writable))
	}
}

// A failing disk loses pages and refuses writes at the same time.
func TestFailedCommitOnADamagedFileDoesNotCrash(t *testing.T) {
	s := newSample(t)
	used, err := checkPages(bytes.NewReader(s.data), s.newest)
	require.NoError(t, err)
	damagedCount := 0
	for page, isUsed := range used {
		if !isUsed {
			continue
		}
		require.NoError(t, os.WriteFile(s.path, s.data, 0o600))
		b, _ := mustLoad(t, s.path)
		require.NoError(t, b.zeroPage(int64(page)*pageSize, pageSize))
		restore := failWrites(t, b)
		require.Error(t, b.Commit(b.head.Revision, []backend.Record{newRecord(seeded(1), 1, 10)}), "page %d", page)
		restore()
		if b.broken != nil {
			damagedCount++
		}
		require.NoError(t, abandon(b))
	}
	require.Greater(t, damagedCount, 10)
}

func TestFailedCommitOnASoundFileCanBeRepeated(t *testing.T) {
	b, _ := mustLoad(t, newPath(t))
	record := newRecord(seeded(1), 1, 10)
	restore := failWrites(t, b)
	require.ErrorIs(t, b.Commit(b.head.Revision, []backend.Record{record}), unix.EBADF)
	restore()
	commit(t, b, record)
	require.NoError(t, b.Close())
}
