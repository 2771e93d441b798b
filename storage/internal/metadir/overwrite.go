//go:build linux || darwin

package metadir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"
)

// OverwriteIfFull is given writeErr, the result of an atomic write of value to path. If
// the disk was full, it writes value as JSON over the existing file instead. The JSON is
// padded with spaces, so that a single write replaces all of the previous content.
func OverwriteIfFull(writeErr error, path string, value any) error {
	if !errors.Is(writeErr, unix.ENOSPC) && !errors.Is(writeErr, unix.EDQUOT) {
		return writeErr
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return cmp.Or(unlessMissing(err), writeErr)
	}
	info, err := file.Stat()
	if err == nil {
		padding := bytes.Repeat([]byte(" "), max(int(info.Size())-len(data), 0))
		_, err = file.Write(append(data, padding...))
	}
	return cmp.Or(err, file.Sync(), file.Close())
}
