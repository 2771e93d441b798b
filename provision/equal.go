package provision

import "reflect"

// equalFunc returns a test of whether two observations say the same, though one has been
// through a State: an empty map or slice is as good as none, and a value with an Equal
// method, such as a time, is the judge of itself.
func equalFunc[O any]() func(a, b O) bool {
	if t := reflect.TypeFor[O](); t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface {
		if method, has := t.MethodByName("Equal"); has {
			if equal, fits := reflect.TypeAssert[func(a, b O) bool](method.Func); fits {
				return equal
			}
		}
	}
	return func(a, b O) bool { return equalValues(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem()) }
}

func equalValues(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	if a.Kind() == reflect.Pointer || a.Kind() == reflect.Interface {
		return equalValues(a.Elem(), b.Elem())
	}
	if method := a.MethodByName("Equal"); method.IsValid() && a.CanInterface() &&
		method.Type() == reflect.FuncOf([]reflect.Type{a.Type()}, []reflect.Type{reflect.TypeFor[bool]()}, false) {
		return method.Call([]reflect.Value{b})[0].Bool()
	}
	switch a.Kind() {
	case reflect.Struct:
		return every(a.NumField(), func(i int) bool { return equalValues(a.Field(i), b.Field(i)) })
	case reflect.Slice, reflect.Array:
		return a.Len() == b.Len() && every(a.Len(), func(i int) bool { return equalValues(a.Index(i), b.Index(i)) })
	case reflect.Map:
		keys := a.MapKeys()
		return a.Len() == b.Len() && every(len(keys), func(i int) bool { return equalValues(a.MapIndex(keys[i]), b.MapIndex(keys[i])) })
	default:
		return a.Comparable() && a.Equal(b)
	}
}

func every(count int, holds func(int) bool) bool {
	for i := range count {
		if !holds(i) {
			return false
		}
	}
	return true
}
