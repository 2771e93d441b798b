package statuspage_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
)

func Example() {
	ctx := context.Background()
	records, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}
	names, err := store.Resources[string, string](records, "dns")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := names.Put(ctx, store.Resource[string]{Name: "shop.example.test", Spec: "192.0.2.1"}); err != nil {
		log.Fatal(err)
	}

	model, err := statuspage.New(statuspage.Config{Store: records})
	if err != nil {
		log.Fatal(err)
	}
	tables, err := model.Tables(ctx) // Give this method to introspect.PageConfig.
	if err != nil {
		log.Fatal(err)
	}
	for _, table := range tables {
		for _, row := range table.Rows {
			fmt.Printf("%s: %q\n", table.Title, row.Cells)
		}
	}
	// Output: Resources: ["dns" "shop.example.test" "" "waiting" "" "waiting for the dns provisioner"]
}
