package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
)

// builtByGoRun matches where "go run" puts a program: its work directory, or the build cache.
var builtByGoRun = regexp.MustCompile(`(/go-build\d+/b\d+/exe|/[0-9a-f]{64}-d)/[^/]+$`)

// getCommandName is what messages and help call the program.
func (p Program) getCommandName() string { return p.deriveName(os.Args[0]) }

func (p Program) deriveName(path string) string {
	if path == "" || builtByGoRun.MatchString(path) {
		return cmp.Or(p.BuiltAs, p.Name)
	}
	return filepath.Base(path)
}
