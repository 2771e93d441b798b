package atomicfile

import (
	"os"
	"path/filepath"
	"strings"
)

// maxStem leaves room for the rest of a temporary file's name in 255 bytes.
const maxStem = 237

const temporaryInfix = ".draft-"

// temporaryPrefix is followed by digits in the name of each temporary file for path.
// Such files are on users' disks, so it never changes.
func temporaryPrefix(path string) string {
	stem := filepath.Base(path)
	if len(stem) > maxStem {
		stem = strings.ToValidUTF8(stem[:maxStem], "")
	}
	return "." + stem + temporaryInfix
}

func createTemporary(path string) (*os.File, error) {
	return os.CreateTemp(directoryOf(path), temporaryPrefix(path)+"*")
}

// RemoveTemporary removes the temporary files that crashes have left for path. It
// lists the whole directory, and makes a [Write] of path that is under way fail.
// A file that stays does no harm, so errors are dropped.
func RemoveTemporary(path string) {
	expected := temporaryPrefix(path)
	removeMatching(directoryOf(path), func(prefix string) bool { return prefix == expected })
}

// RemoveAllTemporary is [RemoveTemporary] for every path in dir.
func RemoveAllTemporary(dir string) {
	removeMatching(dir+string(filepath.Separator), func(prefix string) bool {
		return strings.HasPrefix(prefix, ".") && strings.HasSuffix(prefix, temporaryInfix)
	})
}

// removeMatching removes each file whose name is a matching prefix followed by digits.
// dir must end in a separator.
func removeMatching(dir string, matches func(prefix string) bool) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if prefix := strings.TrimRight(entry.Name(), "0123456789"); prefix != entry.Name() && matches(prefix) {
			_ = os.Remove(dir + entry.Name())
		}
	}
}
