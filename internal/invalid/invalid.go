// Package invalid helps to check input, and makes NotValid errors that read as
// plain sentences.
package invalid

import (
	"fmt"
	"reflect"

	"github.com/juju/errors"
)

// Errorf is fmt.Errorf with the kind NotValid. Unlike errors.NotValidf it adds
// no words of its own.
func Errorf(format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), errors.NotValid)
}

// IsNil reports whether an interface is nil or holds a nil pointer.
func IsNil[Interface any](i Interface) bool {
	v := reflect.ValueOf(i)
	return !v.IsValid() || (v.Kind() == reflect.Pointer && v.IsNil())
}
