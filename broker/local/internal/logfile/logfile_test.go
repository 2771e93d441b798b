package logfile

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestLogIsTheEndOfItsInputAndWithinItsLimit(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	newDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(2, 64).Draw(t, "limit")
		log := New(filepath.Join(newDir(), "logs", "unit.log"), int64(limit))
		defer log.Release()

		var input []byte
		for _, part := range rapid.SliceOfN(rapid.StringMatching(`[ab\n]{1,40}`), 1, 8).Draw(t, "writes") {
			n, err := log.Write([]byte(part))
			require.NoError(t, err)
			require.Len(t, part, n)
			if input = append(input, part...); rapid.Bool().Draw(t, "release") {
				log.Release()
			}
			older, _ := os.ReadFile(log.Path() + ".1")
			newest, _ := os.ReadFile(log.Path())
			kept := append(older, newest...)
			require.NotEmpty(t, kept)
			require.LessOrEqual(t, len(kept), limit)
			require.True(t, bytes.HasSuffix(input, kept), "kept %q of %q", kept, input)
		}
	})
}
