package modelfile

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// aliasedEntry is an application entry that is expensive for its size in the file.
type aliasedEntry struct {
	keys string
	// maxUses is about the most applications that can share it within the limits.
	maxUses int
}

var (
	hundredNeeds       = "needs: [" + repeat(100, "n%[1]d,") + "]"
	hundredFilesystems = "storage: {" + repeat(100, "s%[1]d: ,") + "}"
	thousandPorts      = "ports: [" + repeat(1000, "%[2]d,") + "]"
	deepFileNames      = "files: {" + repeat(256, strings.Repeat("a/", 124)+"f%[1]d: a,") + "}"
	manyVariables      = repeat(9999, "A%[1]d: a,")
)

var aliasedEntries = map[string]aliasedEntry{
	"needs":                 {hundredNeeds, 9000},
	"needs and filesystems": {hundredNeeds + ", " + hundredFilesystems, 1000},
	"deep file names":       {deepFileNames, 1000},
	"short file names":      {"files: {" + repeat(256, "f%[1]d: a,") + "}, secret-files: {}", 3800},
	"ports":                 {thousandPorts + ", command: a, env: {A: a}, secret-env: {B: b}, readiness: {}, liveness: {}", 950},
	"exposed ports":         {"expose: {" + thousandPorts + ", service: a, annotations: {}, options: {}, from: 10.0.0.1}", 950},
	"source ranges":         {"expose: {from: [" + repeat(1000, "'::%[1]d',") + "]}", 950},
	"init and variables":    {"init: [" + strings.Repeat("[a],", 20) + "], env: {" + manyVariables + "}", 98},
	"secret variables":      {"secret-env: {" + manyVariables + "}", 98},
	"imports":               {"storage: {a: {import: [" + repeat(10_000, "i%[1]d,") + "]}}, needs: n1, env: {}, secret-env: {}, update: stop-first", 98},
	"attributes":            {"storage: {a: {attributes: {" + manyVariables + "}, import: a}}, needs: n1, env: {}, secret-env: {}, update: stop-first", 98},
	"words":                 {"command: " + strings.Repeat("a ", 50_000), 19},
	"variable references":   {"command: " + strings.Repeat("$("+strings.Repeat("A", 1000)+"_HOST)", 100), 650},
	"long text":             {"env: {A: " + strings.Repeat("é", 50_000) + "}, secret-env: {}", 650},
	"long path":             {"storage: {a: {path: " + strings.Repeat("/a", 50_000) + ", read-only: no, on-remove: keep, volume-backed: no, attributes: {}, import: a}}, needs: n1, env: {}, secret-env: {}, update: stop-first", 650},
	"long comment":          {"command: [a # " + strings.Repeat("a", 1<<20) + "\n  ]", 19_000},
}

// useEntry returns a model in which useCount applications share an entry.
func useEntry(keys string, useCount int) string {
	return "x-a: &a {image: a, scale: 0, " + keys + "}\napplications:\n" + repeat(100, "  n%[1]d: {image: a}\n") + repeat(useCount, "  a%[1]d: *a\n")
}

func BenchmarkAliasedEntryAtTheLimits(b *testing.B) {
	for name, entry := range aliasedEntries {
		text := []byte(useEntry(entry.keys, entry.maxUses))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				model, err := Parse(text, testConfig)
				require.NoError(b, err)
				_, err = json.MarshalIndent(model, "", "  ")
				require.NoError(b, err)
			}
		})
	}
}

func countAllocations(text string) float64 {
	return testing.AllocsPerRun(1, func() { _, _ = Parse([]byte(text), testConfig) })
}

func TestValidationCostIsTheSumOfTheKeysAndNotTheirProduct(t *testing.T) {
	const invalidLast = "'A=': a"
	for name, keys := range map[string][2]string{
		"needs and filesystems":         {hundredNeeds, hundredFilesystems},
		"ports and an invalid variable": {thousandPorts, "env: {" + repeat(1000, "A%[1]d: a,") + invalidLast + "}"},
	} {
		separate := countAllocations(useEntry(keys[0], 5)) + countAllocations(useEntry(keys[1], 5))
		assert.Less(t, countAllocations(useEntry(fmt.Sprintf("%s, %s", keys[0], keys[1]), 5)), 2*separate, name)
	}
}
