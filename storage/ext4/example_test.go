//go:build linux || darwin

package ext4_test

import (
	"fmt"
	"log"
	"os"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/ext4"
)

// A provider of volumes gains filesystems by taking the mounter.
func Example() {
	dir, err := os.MkdirTemp("", "storage")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	var disks storage.Provider // Yours, with Volumes set.
	if disks.Mounter, err = ext4.New(ext4.Config{Dir: dir}); err != nil {
		log.Fatal(err)
	}

	// Its source's Validate asks whether the filesystem can be made.
	fmt.Println(ext4.Validate(storage.Item{Request: state.StorageRequest{Kind: state.Filesystem, Size: state.MiB}}))
	// Output: size 1MiB: must be at least 2MiB for ext4
}
