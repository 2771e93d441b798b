//go:build linux || darwin

package compat_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

// manyUnits has applications whose units each get a record of their own.
const manyUnits = "testdata/format-1-units"

// requireRecovers opens a file whose migration was cut short, and finishes that.
func requireRecovers(t *testing.T, path string) {
	t.Helper()
	s := must(boltstore.Open(path, store.Config{}))
	require.NoError(t, rewriteApplications(s, func() {}))
	require.NoError(t, s.Close())
	s = must(boltstore.Open(path, store.Config{}))
	requireWhole(t, s, manyUnits)
	require.NoError(t, s.Close())
}

const (
	// migrateVariable makes the test binary a host that migrates the file which it names.
	migrateVariable = "CHANDLER_TEST_MIGRATE"
	// fillVariable has the write before which that host's disk fills, and at how many bytes.
	fillVariable = "CHANDLER_TEST_FILL"
	diskFull     = 3
)

func init() {
	if path := os.Getenv(migrateVariable); path != "" {
		os.Exit(migrate(path))
	}
}

// migrate prints a line before each write, and at the end waits for its input to close.
func migrate(path string) (exitStatus int) {
	fillAt, limit, writes := -1, uint64(0), 0
	_, _ = fmt.Sscan(os.Getenv(fillVariable), &fillAt, &limit)
	before := func() {
		fmt.Println("writing")
		if writes == fillAt {
			must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: limit}))
		}
		writes++
	}
	s := must(boltstore.Open(path, store.Config{}))
	err := rewriteApplications(s, before)
	before()
	if err = cmp.Or(err, s.Close()); err != nil && strings.Contains(err.Error(), syscall.EFBIG.Error()) {
		return diskFull
	}
	must(io.Copy(io.Discard, os.Stdin))
	return must(0, err)
}

func migratingHost(t *testing.T, path string, env ...string) *exec.Cmd {
	host := exec.CommandContext(t.Context(), must(os.Executable()))
	host.Env = append(append(os.Environ(), migrateVariable+"="+path, "GORACE=atexit_sleep_ms=0"), env...)
	host.Stderr = t.Output()
	return host
}

func TestMigrationSurvivesAKillInAnyWrite(t *testing.T) {
	const writes = 9 // two for each application, and the close
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 2 * writes {
		path := copyStateFile(t, manyUnits)
		host := migratingHost(t, path)
		must(host.StdinPipe())
		lines := bufio.NewScanner(must(host.StdoutPipe()))
		require.NoError(t, host.Start())
		for range round%writes + 1 {
			require.True(t, lines.Scan())
		}
		time.Sleep(time.Duration(random.Int64N(int64(2 * time.Millisecond))))
		require.NoError(t, host.Process.Kill())
		require.Error(t, host.Wait())
		requireRecovers(t, path)
	}
}

// A limit on the size of files fails every write past it, also one inside the file, and
// so stops a commit between any two of its pages.
func TestMigrationSurvivesADiskThatFillsAtAnyPage(t *testing.T) {
	const page = 4096
	// The first write also marks the new format and makes the reserve.
	for _, write := range []int{0, 2} {
		for limit, failures := 0, 0; ; limit, failures = limit+max(page, limit/8/page*page), failures+1 {
			path := copyStateFile(t, manyUnits)
			err := migratingHost(t, path, fmt.Sprintf("%s=%d %d", fillVariable, write, limit)).Run()
			requireRecovers(t, path)
			if err == nil {
				require.Greater(t, failures, 3)
				break
			}
			require.EqualError(t, err, fmt.Sprint("exit status ", diskFull))
		}
	}
}
