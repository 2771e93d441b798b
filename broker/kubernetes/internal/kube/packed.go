package kube

import (
	"iter"
	"reflect"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// message is a built-in API type, which has a protobuf form.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// packed is an object as the cache keeps it. As protobuf it takes about a quarter
// of the memory, and the collector need not scan it; each read pays to decode it.
// Without it the cluster benchmark takes more memory than controller-runtime does.
type packed[T Object] struct {
	data []byte
	// object is set if data is not.
	object T
}

func pack[T Object](object T) packed[T] {
	if m, ok := Object(object).(message); ok {
		if data, err := m.Marshal(); err == nil {
			return packed[T]{data: data}
		}
	}
	return packed[T]{object: object}
}

func (p packed[T]) unpack() T {
	if p.data == nil {
		return p.object
	}
	object := reflect.New(reflect.TypeFor[T]().Elem()).Interface()
	utilruntime.Must(object.(message).Unmarshal(p.data)) // The same type wrote it.
	return object.(T)
}

func unpackAll[T Object](entries iter.Seq[packed[T]]) (objects []T) {
	for entry := range entries {
		objects = append(objects, entry.unpack())
	}
	return objects
}
