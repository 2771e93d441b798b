package layout_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/race"
)

// readArchive returns the compiled package. It builds as this test was built, to use the build cache.
func readArchive(t *testing.T, path string) []byte {
	t.Helper()
	args := []string{"list", "-export", "-f", "{{.Export}}"}
	if race.IsEnabled() {
		args = append(args, "-race")
	}
	cmd := exec.CommandContext(t.Context(), "go", append(args, module+path)...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	archive, err := os.ReadFile(strings.TrimSpace(string(out)))
	require.NoError(t, err)
	return archive
}

// Each of these generic types adds seconds to the compilation of a package that can reach it.
func TestImportersDoNotCompileTheEnginesAgain(t *testing.T) {
	for _, c := range []struct {
		symbol, owner string
		importers     []string
	}{
		{"internal/record.(*Kind[", "state/store", []string{"examples/compose", "examples/internal/host", "internal/test/manual", "internal/test/scaling", "state/remote"}},
		{"provision.(*engine[", "units", []string{"examples/compose", "examples/internal/host"}},
	} {
		hasMethod := func(path string) bool { return bytes.Contains(readArchive(t, path), []byte(c.symbol+"go.shape.")) }
		require.True(t, hasMethod(c.owner), "%s has no symbol %s", c.owner, c.symbol)
		for _, importer := range c.importers {
			assert.False(t, hasMethod(importer), "%s compiles %s", importer, c.symbol)
		}
	}
}
