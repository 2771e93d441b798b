package modelfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// value is a node, never an alias, and the way that led to it.
type value struct {
	node   *yaml.Node
	parent *value
	key    string  // empty for the root and for list items
	line   int     // of the key or the list item
	totals *totals // shared by all the values of a file
}

func (v *value) path() string {
	switch {
	case v.parent == nil:
		return ""
	case v.key == "":
		return v.parent.path()
	}
	return strings.TrimPrefix(v.parent.path()+"."+showKey(v.key), ".")
}

func (v *value) errorf(format string, args ...any) error {
	if path := v.path(); path != "" {
		return errorf(v.line, "%s: %s", path, fmt.Sprintf(format, args...))
	}
	return errorf(v.line, format, args...)
}

// blame puts an error from package state, if there is one, on v's line. Such
// errors name their field, so only the application is added.
func (v *value) blame(err error) error {
	if err == nil {
		return nil
	}
	app := v
	for app.parent != nil && app.parent.parent != nil && app.parent.parent.parent != nil {
		app = app.parent
	}
	return errorf(v.line, "%s: %v", app.path(), err)
}

func (v *value) isNull() bool { return v.node.Kind == yaml.ScalarNode && v.node.Tag == nullTag }

// entries returns a mapping's values, own ones first and then merged ones. Null
// is an empty mapping.
func (v *value) entries() ([]*value, error) {
	if v.isNull() {
		return nil, nil
	}
	if v.node.Kind != yaml.MappingNode {
		return nil, v.errorf(`must be a mapping of "key: value" entries`)
	}
	var (
		entries = make([]*value, 0, len(v.node.Content)/2)
		seen    = make(map[string]bool, len(v.node.Content)/2)
		add     func(*yaml.Node) error
	)
	add = func(mapping *yaml.Node) error {
		var merged []*yaml.Node
		for pair := range slices.Chunk(mapping.Content, 2) {
			key, node := resolve(pair[0]), resolve(pair[1])
			switch {
			case key.Tag == mergeTag && node.Kind == yaml.SequenceNode:
				merged = node.Content
			case key.Tag == mergeTag:
				merged = pair[1:]
			case !seen[key.Value]:
				seen[key.Value] = true
				entries = append(entries, &value{node: node, parent: v, key: key.Value, line: pair[0].Line, totals: v.totals})
			}
		}
		for _, other := range merged {
			if resolve(other).Kind != yaml.MappingNode {
				return errorf(other.Line, `"<<" must be given a mapping or a list of them, as in "<<: *defaults"`)
			}
			if err := add(resolve(other)); err != nil {
				return err
			}
		}
		return nil
	}
	err := add(v.node)
	return entries, err
}

// entriesUpTo is entries for a mapping whose size has a limit.
func (v *value) entriesUpTo(limit int) ([]*value, error) {
	entries, err := v.entries()
	if len(entries) > limit {
		return nil, errorf(entries[limit].line, "%s: must have at most %d entries", v.path(), limit)
	}
	return entries, err
}

// items returns a list's values. Null is an empty list, and any other value a
// list of one.
func (v *value) items() []*value {
	if v.isNull() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []*value{v}
	}
	items := make([]*value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = &value{node: resolve(n), parent: v, line: n.Line, totals: v.totals}
	}
	return items
}

// listOf parses each of v's items.
func listOf[T any](v *value, parse func(*value) (T, error)) ([]T, error) {
	var list []T
	for _, item := range v.items() {
		parsed, err := parse(item)
		if err != nil {
			return nil, err
		}
		list = append(list, parsed)
	}
	return list, nil
}
