package modelfile

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/juju/errors"
)

// ReadFile returns the contents of a model file, for [Parse]. A missing file is
// NotFound. One past the size limit, a directory, a pipe or a device is
// NotValid, and is not read.
func ReadFile(path string) ([]byte, error) {
	// Look first: merely opening a device or a pipe can have an effect.
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.WithType(fmt.Errorf("model file %s: %w", path, fs.ErrNotExist), errors.NotFound)
	}
	if err := checkFile(path, info, err); err != nil {
		return nil, err
	}
	// The path may name a pipe by now, so do not wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("model file: %w", err)
	}
	defer func() { _ = file.Close() }()
	info, err = file.Stat()
	if err := checkFile(path, info, err); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("model file: %w", err)
	}
	if len(data) > maxFileSize {
		return nil, tooLarge(path)
	}
	return data, nil
}

func checkFile(path string, info fs.FileInfo, statErr error) error {
	switch {
	case statErr != nil:
		return fmt.Errorf("model file: %w", statErr)
	case info.IsDir():
		return notValid("model file " + path + ": is a directory; name a YAML or JSON file")
	case !info.Mode().IsRegular():
		return notValid("model file " + path + ": must be a regular file, not a pipe, a socket or a device")
	case info.Size() > maxFileSize:
		return tooLarge(path)
	}
	return nil
}

func tooLarge(path string) error {
	return notValid(fmt.Sprintf("model file %s: must be at most %d MiB", path, maxFileSize>>20))
}
