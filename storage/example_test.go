package storage_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	records, err := store.New(store.Config{})
	check(err)
	provisioner, err := storage.New(storage.Config{
		State:     records.Storage(),
		Providers: storage.Registry{"fake": storagetest.NewFake().Provider()},
	})
	check(err)

	photos, err := records.AddStorage(ctx, store.StorageParams{
		Name:    "photos",
		Request: state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: 64 * state.MiB},
	})
	check(err)
	check(records.AttachStorage(ctx, photos, store.AttachmentParams{Machine: "0"}))
	check(records.WaitStorage(ctx, photos))
	item, _, err := records.StorageRecord(ctx, photos)
	check(err)
	fmt.Println(item.Info.Size, "at", item.Attachments[0].Info.Path)

	// Kept storage outlives its record, and can be imported by its ID.
	check(records.RemoveStorage(ctx, photos, state.Keep))
	check(records.WaitRemoved(ctx, photos))
	released, err := records.ReleasedStorage(ctx)
	check(err)
	fmt.Println("kept:", released[0].Info.ProviderID)
	check(worker.Stop(provisioner))
	// Output:
	// 64MiB at /fake/filesystem-1
	// kept: filesystem-1
}

func ExampleNew() {
	ctx, disks := context.Background(), storagetest.NewFake().Provider()
	records, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}

	provisioner, err := storage.New(storage.Config{State: records.Storage(), Providers: storage.Registry{"disks": disks}})
	if err != nil {
		log.Fatal(err)
	}
	db, err := records.AddApplication(ctx, store.Application{Name: "db", Scale: 1, Spec: &state.Spec{
		Image:   "db:1",
		Storage: map[string]state.StorageSpec{"data": {Provider: "disks", Size: state.GiB}},
	}})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(records.WaitLive(ctx, db, store.Storage), worker.Stop(provisioner))
	// Output: <nil> <nil>
}
