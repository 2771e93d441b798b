package modelfile

import (
	"fmt"
)

// codec reads and prints one kind of value.
type codec[T any] struct {
	parse func(*value) (T, error)
	// print returns a value for encoding/json, which parse reads back as the same.
	print func(T) any
}

// plain is for a value that encoding/json prints as the file has it.
func plain[T any](parse func(*value) (T, error)) codec[T] {
	return codec[T]{parse, func(t T) any { return t }}
}

// stringer is for a value that is printed by its String method.
func stringer[T fmt.Stringer](parse func(*value) (T, error)) codec[T] {
	return codec[T]{parse, func(t T) any { return t.String() }}
}

// list is for a list whose items are each printed by printItem.
func list[T any](parse func(*value) ([]T, error), printItem func(T) string) codec[[]T] {
	return codec[[]T]{parse, func(items []T) any {
		printed := make([]string, len(items))
		for i, item := range items {
			printed[i] = printItem(item)
		}
		return printed
	}}
}

// mapping is for a struct that has the given keys.
func mapping[T any](keys func(*T) []field) codec[T] {
	return codec[T]{
		parse: func(v *value) (t T, err error) {
			err = v.fields(keys(&t))
			return t, err
		},
		print: func(t T) any { return printFields(keys(&t)) },
	}
}

// optional is for a pointer, which is nil if the key has no value.
func optional[T any](c codec[T]) codec[*T] {
	return codec[*T]{
		parse: func(v *value) (*T, error) {
			if v.isNull() {
				return nil, nil
			}
			t, err := c.parse(v)
			return &t, err
		},
		print: func(t *T) any {
			if t == nil {
				return nil
			}
			return c.print(*t)
		},
	}
}
