package modelfile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
)

// A host makes its store equal to a file.
func Example() {
	const file = `
model: shop
applications:
  web:
    command: [serve]
    scale: 2
    storage: {data: {size: 64MiB}}
`
	model, err := modelfile.Parse([]byte(file), modelfile.Config{DefaultProvider: "disks"})
	if err != nil {
		log.Fatal(err)
	}
	s, err := store.New(store.Config{Model: state.Model{Name: model.Name}})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = s.Close() }()
	fmt.Println(s.SetApplications(context.Background(), model.Applications))

	web := model.Applications[0]
	fmt.Println(web.Name, web.Scale, web.Spec.Storage["data"].Provider)
	// Output:
	// <nil>
	// web 2 disks
}

func ExampleParse() {
	_, err := modelfile.Parse([]byte("applications:\n  web:\n    scael: 2\n"), modelfile.Config{})
	fmt.Println(err)
	// Output: line 3: applications.web: unknown key "scael"; did you mean "scale"?
}

func ExampleModel_MarshalJSON() {
	m, _ := modelfile.Parse([]byte("applications: {web: {command: [serve], ports: [8080], env: {ID: 007}}}"), modelfile.Config{})
	normalised, _ := m.MarshalJSON()
	fmt.Println(string(normalised))
	// Output:
	// {"model":"default","applications":{"web":{"command":["serve"],"scale":1,"env":{"ID":"007"},"ports":["8080/tcp"],"expose":false}}}
}

func ExampleReadFile() {
	// A host calls this when it starts, and again when the file changes.
	_ = func(ctx context.Context, s *store.Store) error {
		data, err := modelfile.ReadFile("model.yaml")
		if err != nil {
			return err
		}
		model, err := modelfile.Parse(data, modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
		if err != nil {
			return err // line 6: applications.web: unknown key "scael"; did you mean "scale"?
		}
		return s.SetApplications(ctx, model.Applications) // s is a *store.Store
	}
}
