//go:build linux || darwin

package ext4

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/monitor"
)

// This file detects a filesystem that is still mounted but fails every write, as it does
// after an I/O error in its journal or when the kernel finds damage.

// absentAttribute is an extended attribute that no file has.
const absentAttribute = "user.chandler.absent"

func nameAbortProbe(a storage.Attachment) string { return "abort of " + string(a.UID) }

// newAbortProbe returns a probe of the disk's mount at path. The probe writes nothing.
func (d *disk) newAbortProbe(path string) monitor.Probe {
	kernelName := d.kernelName
	return func() error {
		if hasAborted(kernelName, path) {
			return fmt.Errorf("%w after an error that the kernel's log names, and fails every write at %s until it is mounted again", storage.ErrAborted, path)
		}
		return nil
	}
}

// hasAborted knows three forms of abort, since Linux has changed it twice: the filesystem
// turns read-only, it is shut down and fails reads too, or it has the option emergency_ro.
func hasAborted(kernelName, path string) bool {
	if _, err := unix.Lgetxattr(path, absentAttribute, nil); errors.Is(err, unix.EIO) {
		return true
	}
	options := readFields("/proc/fs/ext4/" + kernelName + "/options")
	if slices.Contains(options, "ro") {
		errorCount := readFields("/sys/fs/ext4/" + kernelName + "/errors_count")
		readOnlyDevice := slices.Contains(readFields("/sys/class/block/"+kernelName+"/ro"), "1")
		return len(errorCount) > 0 && errorCount[0] != "0" && !readOnlyDevice
	}
	return slices.Contains(options, "emergency_ro")
}

// readFields returns nothing for a file that cannot be read.
func readFields(path string) []string {
	content, _ := os.ReadFile(path)
	return strings.Fields(string(content))
}

// startTransaction changes no file. The kernel aborts a filesystem whose journal has
// failed only when the next transaction starts.
func startTransaction(path string) { _ = unix.Lremovexattr(path, absentAttribute) }
