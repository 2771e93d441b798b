// Package unwrap finds the optional interfaces of a broker, source, mounter, driver or
// State through the Unwrap methods of its wrappers. broker.As documents the rules.
package unwrap

import (
	"iter"
	"reflect"

	"github.com/chandler-go/chandler/internal/invalid"
)

// maxDepth bounds a chain. It detects cycles without comparing values, which need not be
// comparable.
const maxDepth = 100

// As returns the outermost value in the chain of value that is a T.
func As[T any](value any) (_ T, found bool) {
	for layer := range Chain(value) {
		if match, ok := layer.(T); ok {
			return match, true
		}
	}
	var zero T
	return zero, false
}

// Chain yields value and then each value that it wraps, up to the first nil.
func Chain(value any) iter.Seq[any] {
	return func(yield func(any) bool) {
		layer := value
		for range maxDepth {
			if invalid.IsNil(layer) || !yield(layer) {
				return
			}
			method := findMethod(layer)
			if !method.IsValid() || !isGetter(method) {
				return
			}
			layer = method.Call(nil)[0].Interface()
		}
	}
}

// findMethod uses reflection so that Unwrap may return any type. With a fixed result
// type, a wrapper that declared another would lose its interfaces without an error.
func findMethod(layer any) reflect.Value { return reflect.ValueOf(layer).MethodByName("Unwrap") }

func isGetter(method reflect.Value) bool {
	return method.Type().NumIn() == 0 && method.Type().NumOut() == 1
}

// Validate returns a NotValid error if the chain of value has a cycle, or an Unwrap method
// that cannot be called. The error starts with field, the name of the value.
func Validate(field string, value any) error {
	depth := 0
	for layer := range Chain(value) {
		switch method := findMethod(layer); {
		case method.IsValid() && !isGetter(method):
			return invalid.Errorf("%s: the Unwrap method of %T must have no parameters and one result", field, layer)
		case !method.IsValid() && findMethod(reflect.New(reflect.TypeOf(layer)).Interface()).IsValid():
			return invalid.Errorf("%s: the Unwrap method of %T has a pointer receiver, so pass a pointer", field, layer)
		}
		if depth++; depth == maxDepth {
			return invalid.Errorf("%s: the Unwrap chain of %T has a cycle, or %d or more values", field, value, maxDepth)
		}
	}
	return nil
}
