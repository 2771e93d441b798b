package datadir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/state/atomicfile"
)

const locationFile = "place"

// Location identifies a cloud. A state file serves only one. In another, it would treat its
// storage as lost and its removals as finished, and leak what it had created in the first.
type Location struct {
	// Name is one line for people to read. Each has its own default data directory.
	Name string
	// Mark distinguishes clouds that have had the same name. It may be empty.
	Mark string
	// Scope is Name without the address by which this machine reaches the cloud.
	Scope string
}

var localMachine = Location{Name: "this machine"}

// directoryKey is the location's part in the name of a default data directory.
func (l Location) directoryKey() string {
	if l == localMachine {
		return ""
	}
	return "\x00" + l.Name
}

func (l Location) String() string {
	if l.Mark == "" {
		return l.Name
	}
	return l.Name + " (" + l.Mark + ")"
}

// pin records the location in a data directory that has none, and refuses a
// directory that has another.
func (l Location) pin(dir string) error {
	path := filepath.Join(dir, locationFile)
	content, err := os.ReadFile(path)
	switch pinned := strings.TrimSpace(string(content)); {
	case errors.Is(err, fs.ErrNotExist):
		// A full disk must not prevent a start. The next start tries again.
		if err := atomicfile.WriteAlone(path, []byte(l.String()+"\n")); !IsDiskFull(err) {
			return err
		}
	case err != nil:
		return err
	case pinned != l.String():
		return fmt.Errorf("data directory %s belongs to %s, and not to %s: give this host another -data or, if the two are the same, delete %s",
			dir, console.ToOneLine(pinned), l, path)
	}
	return nil
}
