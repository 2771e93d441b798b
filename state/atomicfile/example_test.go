package atomicfile_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/chandler-go/chandler/state/atomicfile"
)

func Example() {
	dir, err := os.MkdirTemp("", "chandler")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	token := []byte("a token")

	err = atomicfile.Write(filepath.Join(dir, "token"), token)
	fmt.Println(err)
	// Output: <nil>
}
