package state

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/chandler-go/chandler/internal/invalid"
)

// The limits on a spec's Files and SecretFiles together. Kubernetes keeps at most 1MiB in
// one object, and variables may make the text longer.
const (
	MaxFiles     = 256
	MaxFilesSize = 512 * KiB
)

// HasFiles reports whether the spec's units are given $FILES.
func (s Spec) HasFiles() bool { return len(s.Files)+len(s.SecretFiles) > 0 }

func (s Spec) validateFiles() error {
	if !s.HasFiles() {
		return nil
	}
	size := 0
	for _, text := range s.Files {
		size += len(text)
	}
	for _, text := range s.SecretFiles {
		size += len(text.Reveal())
	}
	switch count := len(s.Files) + len(s.SecretFiles); {
	case count > MaxFiles:
		return invalid.Errorf("files: there are %d, and the limit is %d", count, MaxFiles)
	case Size(size) > MaxFilesSize:
		return invalid.Errorf("files: too large at %d bytes in all; the limit is %s", size, MaxFilesSize)
	}
	return cmp.Or(
		firstBad(s.Files, validateFile),
		firstBad(s.SecretFiles, func(name string, text Secret) error {
			if _, twice := s.Files[name]; twice {
				return invalid.Errorf("file %q: must not be both plain and secret", clip(name))
			}
			return validateFile(name, text.Reveal())
		}),
		s.validateFileTree(),
	)
}

func validateFile(name, text string) error {
	const maxPath = 255
	// Kubernetes keeps names that start with two dots for itself.
	leaves := strings.HasPrefix(name, "..") || strings.Contains(name, "/..")
	switch {
	case leaves || name == "." || !fs.ValidPath(name):
		return invalid.Errorf(`file %q: name must be a relative path that stays in its directory, with no "." or ".." part`, clip(name))
	case len(name) > maxPath || strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }):
		return invalid.Errorf("file %q: name must be at most %d bytes, with no backslash or control character", clip(name), maxPath)
	case !isText(text):
		return invalid.Errorf("file %q: %s", clip(name), textRule)
	}
	return nil
}

// validateFileTree refuses a file whose name is a directory in another file's name. It
// searches the sorted names, so its cost does not grow with their depth.
func (s Spec) validateFileTree() error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(s.Files)), maps.Keys(s.SecretFiles))
	slices.Sort(names)
	for _, name := range names {
		prefix := name + "/"
		if index, _ := slices.BinarySearch(names, prefix); index < len(names) && strings.HasPrefix(names[index], prefix) {
			return invalid.Errorf("file %q: %q cannot be both a file and a directory", clip(names[index]), clip(name))
		}
	}
	return nil
}
