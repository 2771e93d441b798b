package modelfile

import (
	"reflect"
	"slices"
	"strings"
)

// field is a key that a mapping may have, bound to the variable that holds its
// value. Each mapping has one list of them, which serves to read it, to print it
// and to suggest a key for a misspelt one. To add a key, add an entry to the list.
//
// Fields are read in the order of the list, so that each can be checked against
// those before it.
type field struct {
	key  string
	read func(*value) error
	// print returns the value for encoding/json, and whether it is empty. It is nil
	// for a key that is only another way to write some other.
	print func() (_ any, empty bool)

	printIfEmpty bool
	// printAfter is the key that it follows in print, if not the one before it.
	printAfter string
	// ifMissing is advice for a file that lacks the key. An optional key has none.
	ifMissing string
}

// key returns the field that keeps its value in target.
func key[T any](name string, target *T, c codec[T]) field {
	return field{
		key: name,
		read: func(v *value) (err error) {
			*target, err = c.parse(v)
			return err
		},
		print: func() (any, bool) {
			return c.print(*target), isEmpty(reflect.ValueOf(target).Elem())
		},
	}
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// group returns a field that is a mapping, with no variable of its own.
func group(name string, fields ...field) field {
	return field{
		key:  name,
		read: func(v *value) error { return v.fields(fields) },
		print: func() (any, bool) {
			printed := printFields(fields)
			return printed, len(printed) == 0
		},
	}
}

// then makes check run after the key is read.
func (f field) then(check func(*value) error) field {
	read := f.read
	f.read = func(v *value) error {
		if err := read(v); err != nil {
			return err
		}
		return check(v)
	}
	return f
}

// checkEach makes check run after each key is read.
func checkEach(check func(*value) error, fields ...field) []field {
	for i, f := range fields {
		fields[i] = f.then(check)
	}
	return fields
}

// refusedIf refuses the key, for a reason, if taken is true by the time it is read.
func (f field) refusedIf(taken func() bool, reason string) field {
	read := f.read
	f.read = func(v *value) error {
		if taken() {
			return v.errorf("%s", reason)
		}
		return read(v)
	}
	return f
}

func (f field) requiredIf(required bool, advice string) field {
	if required {
		f.ifMissing = advice
	}
	return f
}

func (f field) alwaysPrinted() field {
	f.printIfEmpty = true
	return f
}

func (f field) neverPrinted() field {
	f.print = nil
	return f
}

func (f field) printedAfter(key string) field {
	f.printAfter = key
	return f
}

// fields reads a mapping that has only the given keys.
func (v *value) fields(fields []field) error {
	entries, err := v.entries()
	if err != nil {
		return err
	}
	found := make([]*value, len(fields))
	for _, entry := range entries {
		at := slices.IndexFunc(fields, func(f field) bool { return f.key == entry.key })
		switch {
		case at >= 0:
			found[at] = entry
		case v.parent != nil || !strings.HasPrefix(entry.key, "x-"):
			here := *v
			here.line = entry.line
			return here.errorf("unknown key %q; %s", showKey(entry.key), suggest(entry.key, fields))
		}
	}
	for i, f := range fields {
		switch {
		case found[i] != nil:
			if err := f.read(found[i]); err != nil {
				return err
			}
		case f.ifMissing != "":
			return v.errorf("the key %q is missing; %s", f.key, f.ifMissing)
		}
	}
	return nil
}
