//go:build linux || darwin

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/atomicfile"
)

const visitsFile = "visits"

// visits counts a unit's visits in a file on its storage.
type visits struct {
	dir string
	mu  sync.Mutex
}

// add counts one more, and returns the total once that is on disk.
func (v *visits) add() (total uint64, _ error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	path := filepath.Join(v.dir, visitsFile)
	switch text, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return 0, err
	default:
		if total, err = strconv.ParseUint(strings.TrimSpace(string(text)), 10, 63); err != nil {
			return 0, fmt.Errorf("%s: must hold a whole number", path)
		}
	}
	total++

	// A unit may be killed at any moment, so the file is replaced whole.
	return total, atomicfile.WriteAlone(path, fmt.Appendln(nil, total))
}
