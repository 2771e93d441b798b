package modelfile

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/state/store"
)

// The limits on a model file. docs/model-file.md lists them.
const (
	maxFileSize     = 16 << 20
	maxEntries      = 1_000_000 // keys and list items, as written
	maxDepth        = 100
	maxApplications = 20_000

	// With every alias replaced by what it stands for:
	maxExpandedNodes  = 2 * maxEntries // a key with its value counts as two, and so does a list item
	maxExpandedText   = 64 << 20
	maxStorageEntries = store.MaxFilesystems // at any scale, including 0
	maxSplitWords     = maxEntries           // in commands that are written as one string

	// In one application:
	maxPorts     = 1000
	maxStorage   = 100
	maxVariables = 10_000
)

// maxLoad bounds the sum of the fractions that a file uses of the four limits on its
// expanded size, because the costs of reading each kind add up.
const maxLoad = 1.5

// totals is the size of a file with its aliases expanded. The counts grow as it is read.
type totals struct {
	extent
	storageEntries, splitWords int
}

// checkTotals refuses v if the file, as far as it has been read, exceeds a limit.
func (v *value) checkTotals() error {
	t := v.totals
	load := float64(t.nodes)/maxExpandedNodes + float64(t.text)/maxExpandedText +
		float64(t.storageEntries)/maxStorageEntries + float64(t.splitWords)/maxSplitWords
	switch {
	case t.storageEntries > maxStorageEntries:
		return v.errorf("with its aliases expanded, the file must have at most %d storage entries", maxStorageEntries)
	case t.splitWords > maxSplitWords:
		return v.errorf("with its aliases expanded, the file must have at most %d words in commands that are written as one string", maxSplitWords)
	case load > maxLoad:
		return v.errorf("with its aliases expanded, the file is close to several size limits at once; split the model")
	}
	return nil
}

func tooDeep(line int) error {
	return errorf(line, "values must be nested at most %d deep", maxDepth)
}

func tooManyEntries(line int) error {
	return errorf(line, "the file must have at most %d keys, list items and comments", maxEntries)
}

// screen refuses, in one cheap pass, YAML on which the library would spend too
// much before it returns a tree. It takes about 200 bytes for a node, and time
// in the square of the %TAG directives and in the product of depth and comments.
//
// Entries and depth are estimates, since quotes are not followed.
func screen(text string) error {
	var (
		number, entries int
		indents         []int
	)
	for line := range strings.Lines(text) {
		number++
		rest := strings.TrimLeft(line, " \t\n")
		if rest == "" {
			continue
		}
		if strings.HasPrefix(line, "%TAG") {
			return errorf(number, "a %%TAG directive has no use in a model file; remove it")
		}
		marks := 0
		for _, c := range []byte(rest) {
			if c == ',' || c == '[' || c == '{' {
				marks++
			}
		}
		if rest[0] != '#' {
			indent := len(line) - len(rest)
			for len(indents) > 0 && indents[len(indents)-1] >= indent {
				indents = indents[:len(indents)-1]
			}
			indents = append(indents, indent)
			for len(indents) <= maxDepth && opensBlock(rest) {
				rest = strings.TrimLeft(rest[1:], " ")
				indents = append(indents, len(line)-len(rest))
				marks++
			}
		}
		if len(indents) > maxDepth {
			return tooDeep(number)
		}
		if entries += max(1, marks); entries > maxEntries {
			return tooManyEntries(number)
		}
	}
	return nil
}

func opensBlock(s string) bool {
	return len(s) > 1 && s[1] == ' ' && (s[0] == '-' || s[0] == '?' || s[0] == ':')
}

// extent is the size of a node with its aliases expanded.
type extent struct{ nodes, text, depth int }

// extents holds the extent of each anchored node that has been measured.
type extents map[*yaml.Node]extent

// measure refuses a tree that is too large once expanded. It expands nothing,
// and visits each node once. A tree that passes has no cycle.
func (known extents) measure(n *yaml.Node) (extent, error) {
	if n.Kind == yaml.AliasNode {
		size, ok := known[n.Alias]
		if !ok {
			return extent{}, errorf(n.Line, "an alias must not be inside the value that it stands for")
		}
		return size, nil
	}
	total := extent{nodes: 1, text: len(n.Value), depth: 1}
	for _, child := range n.Content {
		size, err := known.measure(child)
		if err != nil {
			return extent{}, err
		}
		if n.Kind == yaml.SequenceNode {
			size.nodes++
		}
		total = extent{total.nodes + size.nodes, total.text + size.text, max(total.depth, size.depth+1)}
		switch {
		case total.depth > maxDepth:
			return extent{}, tooDeep(child.Line)
		case total.nodes > maxExpandedNodes || total.text > maxExpandedText:
			return extent{}, errorf(child.Line, "with its aliases expanded, the file must have at most %d keys and list items and %d MiB of text",
				maxEntries, maxExpandedText>>20)
		}
	}
	if n.Anchor != "" {
		known[n] = total
	}
	return total, nil
}
