package valuecodec

import (
	"reflect"

	"github.com/chandler-go/chandler/state"
)

// ListSecrets returns the distinct secrets in the exported parts of value that are not empty, in
// no particular order. It accepts any value, also one that cannot be encoded.
func ListSecrets(value any) []state.Secret {
	collector := secretCollector{visited: map[any]bool{}}
	collector.visit(reflect.ValueOf(value))
	return collector.secrets
}

type secretCollector struct {
	secrets []state.Secret
	// visited has secrets and references.
	visited map[any]bool
}

// reference identifies the target of a pointer, a map or a slice.
type reference struct {
	address uintptr
	length  int
	target  reflect.Type
}

// markVisited reports whether key is new.
func (c *secretCollector) markVisited(key any) bool {
	isNew := !c.visited[key]
	c.visited[key] = true
	return isNew
}

func (c *secretCollector) visit(v reflect.Value) {
	if !v.IsValid() || getTypeInfo(v.Type()).isPlain {
		return
	}
	switch kind := v.Kind(); kind {
	case reflect.Interface:
		c.visit(v.Elem())
	case reflect.Pointer:
		if c.markVisited(reference{v.Pointer(), 0, v.Type()}) {
			c.visit(v.Elem())
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		if kind == reflect.Array || c.markVisited(reference{v.Pointer(), v.Len(), v.Type()}) {
			for _, element := range v.Seq2() {
				c.visit(element)
			}
		}
	case reflect.Struct:
		if v.Type() == secretType && v.CanInterface() {
			if secret, _ := reflect.TypeAssert[state.Secret](v); !secret.IsZero() && c.markVisited(secret) {
				c.secrets = append(c.secrets, secret)
			}
		}
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous {
				c.visit(value)
			}
		}
	}
}
