package valuecodec

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strconv"
)

// differenceError locates a part of a value that did not read back equal.
type differenceError struct {
	path, reason string
	// isCause says that the difference cannot be the result of an error in decoding.
	isCause bool
}

func (d *differenceError) Error() string {
	if d.path == "" {
		return "the value " + d.reason
	}
	return fmt.Sprintf("the value at %.200s %s", d.path, d.reason)
}

func (d *differenceError) prependStep(step string) *differenceError {
	d.path = step + d.path
	return d
}

func newDifferenceIf(differs bool) *differenceError {
	if !differs {
		return nil
	}
	return &differenceError{reason: "would not read back equal"}
}

// findDifference compares two values of one type by the rules in the package comment. It ends,
// because decoded has no cycle.
func findDifference(original, decoded reflect.Value) *differenceError {
	info := getTypeInfo(original.Type())
	if original.Type() == secretType {
		return newDifferenceIf(!original.Equal(decoded))
	}
	if info.hasMarshalMethod && original.CanInterface() {
		original, decoded = copyValue(original), copyValue(decoded)
		if equal := original.Addr().MethodByName("Equal"); equal.IsValid() && !info.hasSecretField &&
			equal.Type() == reflect.FuncOf([]reflect.Type{original.Type()}, []reflect.Type{reflect.TypeFor[bool]()}, false) {
			return newDifferenceIf(!equal.Call([]reflect.Value{decoded})[0].Bool())
		}
		// Bytes, such as raw JSON, have several representations of one value.
		isBytes := original.Kind() == reflect.Slice && original.Type().Elem().Kind() == reflect.Uint8
		if differs := !haveEqualJSON(original, decoded); differs || isBytes {
			return newDifferenceIf(differs)
		}
	}
	switch original.Kind() {
	case reflect.Struct:
		return findFieldDifference(original, decoded, info)
	case reflect.Interface, reflect.Pointer:
		if original.IsNil() || decoded.IsNil() {
			return newDifferenceIf(original.IsNil() != decoded.IsNil())
		}
		if from, to := original.Elem().Type(), decoded.Elem().Type(); from != to {
			return &differenceError{reason: fmt.Sprintf("is an interface that holds %s, and would read back as %s; use that type, or a field of a concrete type", from, to), isCause: true}
		}
		return findDifference(original.Elem(), decoded.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		return findElementDifference(original, decoded)
	case reflect.Func:
		return newDifferenceIf(!original.IsNil())
	default:
		return newDifferenceIf(!original.Equal(decoded))
	}
}

func haveEqualJSON(a, b reflect.Value) bool {
	first, firstErr := json.Marshal(a.Addr().Interface(), encodeOptions)
	second, secondErr := json.Marshal(b.Addr().Interface(), encodeOptions)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

func findFieldDifference(original, decoded reflect.Value, info *typeInfo) *differenceError {
	for _, field := range info.fields {
		var difference *differenceError
		switch value := original.Field(field.index); {
		case field.isExported || field.isEmbedded && reflect.Indirect(value).Kind() == reflect.Struct:
			difference = findDifference(value, decoded.Field(field.index))
		case !info.hasMarshalMethod && !value.IsZero():
			difference = &differenceError{reason: `is not exported; export the field, or tag it json:"-"`, isCause: true}
		}
		if difference != nil {
			return difference.prependStep("." + field.name)
		}
	}
	return nil
}

func findElementDifference(original, decoded reflect.Value) *differenceError {
	switch {
	case original.Len() != decoded.Len():
		return newDifferenceIf(true)
	case original.Kind() == reflect.Slice && original.Type().Elem() == reflect.TypeFor[byte]():
		return newDifferenceIf(!bytes.Equal(original.Bytes(), decoded.Bytes()))
	}
	for key, element := range original.Seq2() {
		var difference *differenceError
		if original.Kind() != reflect.Map {
			difference = findDifference(element, decoded.Index(int(key.Int())))
		} else if other := decoded.MapIndex(key); other.IsValid() {
			difference = findDifference(element, other)
		} else {
			return &differenceError{reason: "has a key that would not read back equal"}
		}
		if difference != nil {
			return difference.prependStep("[" + strconv.Quote(fmt.Sprint(key)) + "]")
		}
	}
	return nil
}
