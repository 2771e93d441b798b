//go:build linux || darwin

package loop_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/worker"
)

// A volume is made, and destroyed again. That takes root on Linux; anywhere else
// the status that is printed says what is missing.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	dir, err := os.MkdirTemp("", "storage")
	check(err)
	defer func() { _ = os.RemoveAll(dir) }()

	st, err := store.New(store.Config{})
	check(err)
	defer func() { check(st.Close()) }()
	provider, err := loop.New(loop.Config{Model: st.Model(), Dir: dir})
	check(err)
	provisioner, err := storage.New(storage.Config{State: st.Storage(), Providers: storage.Registry{loop.Name: provider}})
	check(err)
	defer func() { check(worker.Stop(provisioner)) }()

	ref, err := st.AddStorage(ctx, store.StorageParams{
		Name: "data", Request: state.StorageRequest{Kind: state.Volume, Provider: loop.Name, Size: 64 * state.MiB},
	})
	check(err)
	if st.WaitStorage(ctx, ref) != nil {
		record, _, err := st.StorageRecord(context.Background(), ref)
		check(err)
		fmt.Println(record.Status.Message)
		return
	}
	check(st.RemoveStorage(ctx, ref, state.Destroy))
	check(st.WaitRemoved(ctx, ref))
}
