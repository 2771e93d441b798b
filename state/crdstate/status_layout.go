package crdstate

import (
	"cmp"
	"encoding"
	"encoding/json/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// The fields of status that do not come from O.
const (
	conditionsField = "conditions"
	generationField = "observedGeneration"
	dataField       = "statusData"
	secretNameField = "secretName"
	// observedField has an O that is not a plain struct.
	observedField = "observed"
)

// statusLayout says which fields of status belong to O.
type statusLayout struct {
	// inline says that fields are those of the struct O. Otherwise O is the one field observedField.
	inline bool
	fields []string
}

func newStatusLayout[O any]() (statusLayout, error) {
	t := reflect.TypeFor[O]()
	if t.Kind() != reflect.Struct || hasMarshaler(t) {
		return statusLayout{fields: []string{observedField}}, nil
	}
	fields := listJSONFields(t, nil)
	for _, reserved := range []string{conditionsField, generationField, dataField, secretNameField} {
		if slices.Contains(fields, reserved) {
			return statusLayout{}, invalid.Errorf("crdstate: %v has the JSON field %q, which the State writes itself; rename or remove it", t, reserved)
		}
	}
	return statusLayout{inline: true, fields: fields}, nil
}

func hasMarshaler(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.MarshalerTo](), reflect.TypeFor[encoding.TextMarshaler](),
	}, reflect.PointerTo(t).Implements)
}

// listJSONFields returns the names that encoding/json gives to the fields of the struct type t,
// except for secrets. embedding has the types that t is embedded in.
func listJSONFields(t reflect.Type, embedding []reflect.Type) (names []string) {
	if slices.Contains(embedding, t) {
		return nil
	}
	for field := range t.Fields() {
		tag, fieldType := field.Tag.Get("json"), field.Type
		if fieldType.Kind() == reflect.Pointer {
			fieldType = fieldType.Elem()
		}
		switch name, _, _ := strings.Cut(tag, ","); {
		case tag == "-" || fieldType == reflect.TypeFor[state.Secret]():
		case field.Anonymous && name == "" && fieldType.Kind() == reflect.Struct:
			names = append(names, listJSONFields(fieldType, append(embedding, t))...)
		case field.IsExported():
			names = append(names, cmp.Or(name, field.Name))
		}
	}
	return names
}

// selectFields returns those of O's fields that are set in status.
func (l statusLayout) selectFields(status map[string]any) map[string]any {
	selected := map[string]any{}
	for _, name := range l.fields {
		if value := status[name]; value != nil {
			selected[name] = value
		}
	}
	return selected
}

// getObserved returns the JSON value of O in status.
func (l statusLayout) getObserved(status map[string]any) any {
	if l.inline {
		return l.selectFields(status)
	}
	return status[observedField]
}

// setObserved replaces O's fields in status with those of the JSON value observed.
func (l statusLayout) setObserved(status map[string]any, observed any) {
	fields, _ := observed.(map[string]any)
	if !l.inline {
		fields = map[string]any{observedField: observed}
	}
	for _, name := range l.fields {
		setField(status, name, fields[name], fields[name] != nil)
	}
}

// setField sets a field of object if present is true, and otherwise deletes it.
func setField(object map[string]any, name string, value any, present bool) {
	if present {
		object[name] = value
	} else {
		delete(object, name)
	}
}
