package agentconf

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/atomicfile"
)

// Read reads and validates a file. It fails with NotFound if there is none.
func Read(path string) (Config, error) {
	// Opening a pipe would block.
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return Config{}, errors.WithType(err, errors.NotFound)
	case err != nil:
		return Config{}, err
	case !info.Mode().IsRegular():
		return Config{}, invalid.Errorf("%s: must be a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return Config{}, err
	}
	c, err := parse(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Write validates c and replaces the file, atomically and durably, with mode
// 0600. It makes the directory if need be.
func Write(path string, c Config) error {
	data, err := c.Marshal()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data)
}
