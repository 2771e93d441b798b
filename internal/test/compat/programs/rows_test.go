package programs

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const pollInterval = 2 * time.Millisecond

// poll watches a map that mu guards, and names each row whose version changes.
func poll[R any, V comparable](ctx context.Context, sink reconcile.Sink[state.Ref], mu *sync.Mutex, rows map[state.Ref]R, version func(R) V) error {
	return reconcile.Poll(reconcile.PollConfig[state.Ref, V]{Interval: pollInterval, List: func(context.Context) (map[state.Ref]V, error) {
		mu.Lock()
		defer mu.Unlock()
		versions := map[state.Ref]V{}
		for ref, row := range rows {
			versions[ref] = version(row)
		}
		return versions, nil
	}})(ctx, sink)
}

// clone copies a value deeply. It stands in for a database that stores whole values,
// and so stores each field that a later release adds.
func clone[T any](value T) T {
	unshare(reflect.ValueOf(&value).Elem())
	return value
}

func unshare(v reflect.Value) {
	if !v.CanSet() || v.IsZero() {
		return
	}
	copyOf := func(from reflect.Value) reflect.Value {
		to := reflect.New(from.Type()).Elem()
		to.Set(from)
		unshare(to)
		return to
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(copyOf(v.Elem()).Addr())
	case reflect.Struct:
		for i := range v.NumField() {
			unshare(v.Field(i))
		}
	case reflect.Slice:
		to := reflect.MakeSlice(v.Type(), 0, v.Len())
		for i := range v.Len() {
			to = reflect.Append(to, copyOf(v.Index(i)))
		}
		v.Set(to)
	case reflect.Map:
		to := reflect.MakeMap(v.Type())
		for key, value := range v.Seq2() {
			to.SetMapIndex(key, copyOf(value))
		}
		v.Set(to)
	}
}
