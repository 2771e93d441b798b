package kube

import (
	"maps"
	"regexp"
	"slices"
	"strconv"

	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v7/value"
)

// path leads to a value in an object's JSON, by field names and list indexes.
type path []string

var pathStep = regexp.MustCompile(`\[([^]]*)]|([^.[]+)`)

// parsePath reads a path as the server's errors write it: "spec.ports[1].name".
func parsePath(text string) (p path) {
	for _, match := range pathStep.FindAllStringSubmatch(text, -1) {
		p = append(p, match[1]+match[2])
	}
	return p
}

func (p path) then(step string) path { return append(slices.Clip(p), step) }

// in returns nil if there is no such value.
func (p path) in(node any) any {
	for _, step := range p {
		switch parent := node.(type) {
		case Fields:
			node = parent[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			node = parent[i]
		default:
			return nil
		}
	}
	return node
}

// without returns a copy of node that lacks the value, which must exist.
func (p path) without(node any) any {
	if list, ok := node.([]any); ok {
		i, _ := strconv.Atoi(p[0])
		if list = slices.Clone(list); len(p) == 1 {
			return slices.Delete(list, i, i+1)
		}
		list[i] = p[1:].without(list[i])
		return list
	}
	fields := maps.Clone(node.(Fields))
	if len(p) == 1 {
		delete(fields, p[0])
	} else {
		fields[p[0]] = p[1:].without(fields[p[0]])
	}
	return fields
}

// resolve finds a managed field, whose path names list entries by their keys.
func resolve(object Fields, managed fieldpath.Path) (p path, found bool) {
	for _, element := range managed {
		switch {
		case element.FieldName != nil:
			p = p.then(*element.FieldName)
		case element.Key != nil:
			list, _ := p.in(object).([]any)
			p = p.then(strconv.Itoa(slices.IndexFunc(list, func(entry any) bool {
				return !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
					actual := path{key.Name}.in(entry)
					return actual != nil && !value.Equals(value.NewValueInterface(actual), key.Value)
				})
			})))
		default:
			return nil, false
		}
	}
	return p, p.in(object) != nil
}

// twinOf returns the index of the entry in the named list that has the same keys
// as another, or -1. A key that is left out, as a protocol may be, is any.
func twinOf(name string, list []any, entry any) int {
	return slices.IndexFunc(list, func(other any) bool {
		return !slices.ContainsFunc(listKeys[name], func(key string) bool {
			a, b := path{key}.in(entry), path{key}.in(other)
			return a != nil && b != nil && a != b
		})
	})
}
