package logfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local/internal/logfile"
)

func TestRangesAndTailsAreReadAcrossRotationsAndRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "unit.log")
	require.NoError(t, os.WriteFile(path, []byte("earlier\n"), 0o600))
	log := logfile.New(path, 200_000)
	defer log.Release()
	tail := func(from, to logfile.Position, lines int) string {
		text, err := log.Tail(from, to, lines)
		require.NoError(t, err)
		return string(text)
	}
	assert.Equal(t, "earlier\n", tail(logfile.Start, log.End(), 5))

	line := func(i int) string { return fmt.Sprintf("%099d\n", i) }
	for i := range 2500 {
		_, err := fmt.Fprint(log, line(i))
		require.NoError(t, err)
	}
	_, err := fmt.Fprint(log, "unfinished")
	require.NoError(t, err)
	assert.Equal(t, line(2499)+"unfinished", tail(logfile.Start, log.End(), 2))
	assert.Equal(t, 799, strings.Count(tail(logfile.Start, log.End(), 800), "\n"))
	assert.Equal(t, line(1998)+line(1999), tail(199_800, 200_000, -1))
	assert.Empty(t, tail(0, 100, 5), "it has been rotated away")
}
