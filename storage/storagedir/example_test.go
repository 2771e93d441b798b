//go:build linux || darwin

package storagedir_test

import (
	"fmt"
	"log"

	"github.com/chandler-go/chandler/storage/storagedir"
)

// A host whose state file is missing looks for storage before it makes another.
func ExampleList() {
	all, err := storagedir.List("/var/lib/myhost/storage")
	if err != nil {
		log.Fatal(err)
	}
	for _, item := range all {
		fmt.Printf("%s of model %s has the ID %s\n", item.Owner.Name, item.Model.UUID, item.Info.ProviderID)
	}
}
