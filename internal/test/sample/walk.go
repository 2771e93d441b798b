package sample

import (
	"net/netip"
	"reflect"
	"time"

	"github.com/chandler-go/chandler/state"
)

// Walk visits each plain value that is reachable from *root, with a path such as
// ".Units[].Status.Value". What visit sets takes effect in place.
func Walk[T any](root *T, visit func(path string, leaf reflect.Value)) {
	walker{visit: visit}.walk("", reflect.ValueOf(root).Elem())
}

// Filled returns a T with no zero value in it, and one entry in each map and
// slice. It follows the type, so it takes in fields that are added later, but it
// is not valid.
func Filled[T any]() T {
	var value T
	walker{grow: true, visit: func(_ string, leaf reflect.Value) { Change(leaf) }}.walk("", reflect.ValueOf(&value).Elem())
	return value
}

// Scribble changes all the memory that is reachable from *root, to show up
// whatever shares it.
func Scribble[T any](root *T) {
	Walk(root, func(_ string, leaf reflect.Value) { Change(leaf) })
}

// Change gives a leaf another value.
func Change(leaf reflect.Value) {
	switch v := leaf.Addr().Interface().(type) {
	case *time.Time:
		*v = v.Add(time.Hour)
	case *state.Secret:
		*v = state.NewSecret(v.Reveal() + "x")
	case *netip.Prefix:
		*v = netip.PrefixFrom(netip.IPv6Loopback(), (v.Bits()+1)%128)
	case *bool:
		*v = !*v
	default:
		switch {
		case leaf.CanInt():
			leaf.SetInt(leaf.Int() + 1)
		case leaf.CanUint():
			leaf.SetUint(leaf.Uint() + 1)
		default:
			leaf.SetString(leaf.String() + "x")
		}
	}
}

type walker struct {
	visit func(string, reflect.Value)
	grow  bool
}

func (w walker) walk(path string, v reflect.Value) {
	t := v.Type()
	switch v.Kind() {
	case reflect.Pointer:
		if w.grow {
			v.Set(reflect.New(t.Elem()))
		}
		if !v.IsNil() {
			w.walk(path, v.Elem())
		}
	case reflect.Slice:
		if w.grow {
			v.Set(reflect.MakeSlice(t, 1, 1))
		}
		for i := range v.Len() {
			w.walk(path+"[]", v.Index(i))
		}
	case reflect.Map:
		if w.grow {
			v.Set(reflect.MakeMap(t))
			v.SetMapIndex(reflect.Zero(t.Key()), reflect.Zero(t.Elem()))
		}
		for _, key := range v.MapKeys() {
			entry := reflect.New(t.Elem()).Elem()
			entry.Set(v.MapIndex(key))
			w.walk(path+"[]", entry)
			v.SetMapIndex(key, entry)
		}
	case reflect.Struct:
		if t.NumField() > 0 && !t.Field(0).IsExported() {
			w.visit(path, v)
			return
		}
		for i := range t.NumField() {
			w.walk(path+"."+t.Field(i).Name, v.Field(i))
		}
	default:
		w.visit(path, v)
	}
}
