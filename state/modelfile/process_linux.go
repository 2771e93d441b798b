package modelfile

import (
	"os"
	"path/filepath"
	"strings"
)

// findWriter looks among the processes that this one may inspect: its user's or,
// for root, all.
func findWriter(path string) (process, bool) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return process{}, false
	}
	file, err := os.Stat(path)
	if err != nil {
		return process{}, false
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // The pattern is good.
	for _, descriptor := range descriptors {
		if writesTo(descriptor, file) {
			dir := filepath.Dir(filepath.Dir(descriptor))
			name, _ := os.ReadFile(filepath.Join(dir, "comm")) // The ID is enough.
			return process{id: filepath.Base(dir), name: strings.TrimSpace(string(name))}, true
		}
	}
	return process{}, false
}

// writesTo compares names first, since following a link to some other file could
// hang on a network filesystem. Directories may differ, as they do in a container.
func writesTo(descriptor string, file os.FileInfo) bool {
	if target, err := os.Readlink(descriptor); err != nil || filepath.Base(target) != file.Name() {
		return false
	}
	// The link's own mode says how the file was opened.
	if link, err := os.Lstat(descriptor); err != nil || link.Mode()&0o200 == 0 {
		return false
	}
	opened, err := os.Stat(descriptor)
	return err == nil && os.SameFile(opened, file)
}
