//go:build linux || darwin

// Package hosttest drives a built example host from outside, as its user does.
//
// Each [Host] has a directory of its own, which is its home, its working directory
// and that of its units. Every wait polls against a deadline, and a test that fails
// shows what its hosts printed.
package hosttest

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/race"
)

// Program is a main package to build. The zero value works.
type Program struct {
	// Package is its import path. Default: the directory of the tests.
	Package string
	// Static builds it for an image that holds nothing else: for Linux, with no C
	// library, and so with no race detector.
	Static bool

	once sync.Once
	dir  string
	err  error
}

// Main runs the tests, and then removes the built program. Call it from TestMain.
func (p *Program) Main(m *testing.M) {
	m.Run()
	p.Remove()
}

// Remove removes the built program, once no test needs it.
func (p *Program) Remove() {
	if p.dir != "" {
		_ = os.RemoveAll(p.dir)
	}
}

// Path returns the built program. The first call builds it, with the race
// detector if the tests have that.
func (p *Program) Path(t testing.TB) string {
	t.Helper()
	p.once.Do(func() { p.err = p.build() })
	require.NoError(t, p.err)
	return filepath.Join(p.dir, "chandler")
}

func (p *Program) build() (err error) {
	if p.dir, err = os.MkdirTemp("", "hosttest"); err != nil {
		return err
	}
	args := []string{"build", "-buildvcs=false", "-o", filepath.Join(p.dir, "chandler")}
	env, pkg := os.Environ(), cmp.Or(p.Package, ".")
	if p.Static {
		env = append(env, "CGO_ENABLED=0", "GOOS=linux")
	} else if race.IsEnabled() {
		args = append(args, "-race")
	}
	build := exec.Command("go", append(args, pkg)...)
	build.Env = env
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return touchSources(pkg)
}

// touchSources looks at the program's source files. "go test" keeps a result
// until a file that the test itself looked at changes, and sees no child's reads.
func touchSources(pkg string) error {
	out, err := exec.Command("go", "list", "-deps", "-f", `{{if and .Module .Module.Main}}{{.Dir}}{{"\n"}}{{end}}`, pkg).Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	for line := range strings.Lines(string(out)) {
		// A directory that is read counts with the size and time of each file.
		if _, err := fs.ReadDir(os.DirFS(strings.TrimSuffix(line, "\n")), "."); err != nil {
			return err
		}
	}
	return nil
}
