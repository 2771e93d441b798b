package modelsync_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "model.yaml")
	if err := os.WriteFile(path, []byte("model: shop\napplications:\n  web: {image: web}\n"), 0o600); err != nil {
		log.Fatal(err)
	}

	// The store needs the model's name, so the file is loaded first.
	source := modelsync.WatchFile(path, modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
	defer source.Close()
	model, err := source.Load(context.Background(), nil)
	if err != nil {
		log.Fatal(err)
	}
	records, err := store.New(store.Config{Model: state.Model{Name: model.Name}})
	if err != nil {
		log.Fatal(err)
	}

	results := make(chan error, 1)
	syncer, err := modelsync.New(modelsync.Config{Store: records, Source: source, Dir: dir, OnResult: func(err error) { results <- err }})
	if err != nil {
		log.Fatal(err)
	}
	running := worker.Go(syncer.Run)
	fmt.Println(<-results)
	_, found, err := records.FindApplication(context.Background(), "web")
	fmt.Println(found, errors.Join(err, worker.Stop(running)))
	// Output:
	// <nil>
	// true <nil>
}

// A host shows the error to its operator, who decides whether the file is complete.
func ExampleSyncer_Confirm() {
	confirm := func(ctx context.Context, syncer *modelsync.Syncer, askOperator func(question string) bool) error {
		waiting, isWaiting := errors.AsType[*modelsync.ConfirmationError](syncer.Status().Err)
		if !isWaiting || !askOperator(waiting.Error()) {
			return nil
		}
		return syncer.Confirm(ctx, waiting.ID)
	}
	_ = confirm
}

// Each replica follows its own file all the time, and provisions only while it leads.
func ExampleSyncer_Lead() {
	children := func(records *store.Store, syncer *modelsync.Syncer, provisioners func(term *store.Store) []worker.Child) []worker.Child {
		return []worker.Child{
			{Name: "model", Run: syncer.Run},
			{Name: "leader", Critical: true, Start: func(context.Context) (worker.Worker, error) {
				return records.LeadWorkers(worker.SupervisorConfig{}, func(term *store.Store) []worker.Child {
					// Each provisioner has Needs: []string{"model"}.
					return append(provisioners(term), worker.Child{Name: "model", SignalsReady: true, Run: func(ctx context.Context) error {
						return syncer.Lead(ctx, term)
					}})
				}), nil
			}},
		}
	}
	_ = children
}
