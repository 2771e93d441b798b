package datadir

import (
	"fmt"
	"os"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
)

// ModelDefaults are those that docs/model-file.md gives for the example hosts.
var ModelDefaults = modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB}

// ReadModel parses a model file as it is now, with no wait for its writer.
func ReadModel(path string) (modelfile.Model, error) {
	content, err := modelfile.ReadFile(path)
	if err != nil {
		return modelfile.Model{}, err
	}
	return ParseModel(path, content)
}

// ParseModel parses content, which errors refer to as name.
func ParseModel(name string, content []byte) (modelfile.Model, error) {
	model, err := modelfile.Parse(content, ModelDefaults)
	if err != nil {
		return modelfile.Model{}, fmt.Errorf("%s: %w", name, err)
	}
	return model, nil
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
