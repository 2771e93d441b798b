package modelfile

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAFileThatShowsTheEndOfItsApplicationsIsComplete(t *testing.T) {
	for text, expected := range map[string]bool{
		web():                                    true,
		web("# the end"):                         true,
		web("files:", "  a: |", "    ..."):       true,
		"---\nmodel: shop\n" + web():             true,
		web("env: {A: '...'}"):                   true,
		"x-a: &a {}\napplications: *a":           true,
		"<<: {applications: {}}\nmodel: shop":    true,
		"applications: {}":                       false,
		"applications: {web: {image: web}}":      false,
		"{applications: {}}":                     false,
		`{"applications": {}}`:                   false,
		web() + "model: shop\n":                  false,
		web() + "...":                            false,
		web() + "... # end\r\n\r\n# comment\r\n": false,
	} {
		parse(t, text)
		assert.Equal(t, expected, MayBeTruncated([]byte(text)), text)
	}
}

func TestEveryValidPrefixWithOtherApplicationsMayBeTruncated(t *testing.T) {
	for _, text := range []string{fullFile(t), web("env: {A: b}") + "  db: {image: db}\nmodel: shop\n...\n"} {
		complete, differingCount := parse(t, text), 0
		for length := range len(text) {
			prefix := []byte(text[:length])
			if model, err := Parse(prefix, testConfig); err == nil && !reflect.DeepEqual(model.Applications, complete.Applications) {
				differingCount++
				require.True(t, MayBeTruncated(prefix), "%s", prefix)
			}
		}
		require.NotZero(t, differingCount)
	}
}
