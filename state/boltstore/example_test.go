package boltstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

func Example() {
	dir, err := os.MkdirTemp("", "chandler")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, path := context.Background(), filepath.Join(dir, "state.db")

	for range 2 {
		st, err := boltstore.Open(path, store.Config{})
		if err != nil {
			log.Fatal(err)
		}
		_, err = st.AddApplication(ctx, store.Application{Name: "web", Scale: 2})
		fmt.Println(err)
		if err := st.Close(); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// <nil>
	// application "web" already exists
}

func ExampleOpen() {
	st, err := boltstore.Open("data/state.db", store.Config{Model: state.Model{Name: "shop"}})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = st.Close() }()

	fmt.Println(st.Model().UUID) // the same in every run
}

func openEncrypted() (*store.Store, error) {
	keys, err := store.ReadKeyFile("chandler.keys")
	if err != nil {
		return nil, err
	}
	return boltstore.Open("state.db", store.Config{Keys: keys})
}

func ExampleOpen_encrypted() {
	records, err := openEncrypted()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = records.Close() }()
	fmt.Println(records.Model().Name)
}
