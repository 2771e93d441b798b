package state

import (
	"reflect"
	"strings"
	"unicode"
)

// ForUnits returns a copy of a spec, which may be nil, without the fields that can change
// under running units: Operator, Update, MinReady, and the size, imports and removal of
// storage. A broker may need no restart for a few more. It also clears User.PrimaryGroup,
// which a broker that reads accounts must take from the spec itself.
func (s *Spec) ForUnits() *Spec {
	if s = s.Clone(); s == nil {
		return nil
	}
	s.Operator, s.Update, s.MinReady = nil, "", 0
	if s.User != nil {
		// Only a broker that reads accounts can tell whether this changes the group. A job must
		// not run again because a spec of format 2 gains the field.
		s.User.PrimaryGroup = false
	}
	for name, storage := range s.Storage {
		storage.Size, storage.OnRemove, storage.Import = 0, "", nil
		s.Storage[name] = storage
	}
	return s
}

// SameUnits reports whether units of one spec will do for another. Either may be nil.
func (s *Spec) SameUnits(other *Spec) bool {
	return s == other || reflect.DeepEqual(s.ForUnits(), other.ForUnits())
}

// Differences names the fields in which two specs differ, as in "secret-env". Either may be nil.
func (s *Spec) Differences(other *Spec) (names []string) {
	fieldsOf := func(s *Spec) reflect.Value {
		if s == nil {
			return reflect.ValueOf(Spec{})
		}
		return reflect.ValueOf(*s.Clone())
	}
	theirs := fieldsOf(other)
	for field, ours := range fieldsOf(s).Fields() {
		if !reflect.DeepEqual(ours.Interface(), theirs.FieldByIndex(field.Index).Interface()) {
			names = append(names, hyphenate(field.Name))
		}
	}
	return names
}

func hyphenate(name string) string {
	var words strings.Builder
	for i, r := range name {
		if i > 0 && unicode.IsUpper(r) {
			words.WriteByte('-')
		}
		words.WriteRune(unicode.ToLower(r))
	}
	return words.String()
}
