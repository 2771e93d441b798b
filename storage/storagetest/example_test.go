package storagetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
)

// A create whose reply is lost has still made the filesystem, and the next finds it.
func Example() {
	fake := storagetest.NewFake()
	fake.Inject(storagetest.Fault{Call: storagetest.Create, Mode: storagetest.FailAfter, Err: errors.New("timeout"), Times: 1})
	item := storage.Item{
		Ref:     state.Ref{UID: state.NewUID(), Name: "data"},
		Request: state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.GiB},
	}
	for range 2 {
		_, err := fake.Provider().Filesystems.Create(context.Background(), item)
		fmt.Println(err, len(fake.Objects()))
	}
	// Output:
	// timeout 1
	// <nil> 1
}

func ExampleTestProvider() {
	newProvider := func(*testing.T) storage.Provider { return storagetest.NewFake().Provider() }

	// This is a Test function.
	_ = func(t *testing.T) {
		storagetest.TestProvider(t, func(t *testing.T) storagetest.Harness {
			return storagetest.Harness{Provider: newProvider(t)}
		})
	}
}
