package provision_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

type (
	Bucket struct{ Region string }
	URL    string
)

// buckets is a driver. A real one would call its cloud, and find things there by UID.
type buckets struct{}

func (buckets) Ensure(_ context.Context, p *provision.Pass[Bucket, URL]) error {
	p.Observed = URL("https://" + p.Spec.Region + ".example/" + p.Ref.Name)
	return nil
}

func (buckets) Delete(_ context.Context, p *provision.Pass[Bucket, URL]) (gone bool, _ error) {
	fmt.Println("deleting", p.Observed)
	return true, nil
}

func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	st, err := store.New(store.Config{})
	must(err)
	table, err := store.Resources[Bucket, URL](st, "bucket")
	must(err)
	provisioner, err := provision.New(provision.Config[Bucket, URL]{Name: "buckets", State: table, Driver: buckets{}, Idempotent: true})
	must(err)

	photos, err := table.Put(ctx, store.Resource[Bucket]{Name: "photos", Spec: Bucket{Region: "north"}})
	must(err)
	must(table.WaitLive(ctx, photos))
	record, _, err := table.Get(ctx, photos)
	must(err)
	fmt.Println(record.Report.Status, "at", record.Report.Observed)

	must(table.Remove(ctx, photos))
	must(st.WaitRemoved(ctx, photos))
	must(worker.Stop(provisioner))
	// Output:
	// active at https://north.example/photos
	// deleting https://north.example/photos
}

// dns is a driver whose cloud is a zone of names.
type dns struct {
	zone interface {
		Upsert(context.Context, state.UID, Name) (Address, error)
		Delete(context.Context, state.UID) (gone bool, _ error)
	}
}

type (
	Name    string
	Address string
)

func (d dns) Ensure(ctx context.Context, p *provision.Pass[Name, Address]) (err error) {
	p.Observed, err = d.zone.Upsert(ctx, p.Ref.UID, p.Spec)
	return err
}

func (d dns) Delete(ctx context.Context, p *provision.Pass[Name, Address]) (gone bool, _ error) {
	return d.zone.Delete(ctx, p.Ref.UID)
}

func ExampleRun() {
	// A host calls this with its store, and a driver for its zone.
	_ = func(ctx context.Context, st *store.Store, driver dns) error {
		names, err := store.Resources[Name, Address](st, "dns")
		if err != nil {
			return err
		}
		return provision.Run(ctx, provision.Config[Name, Address]{Name: "dns", State: names, Driver: driver})
	}
}
