package modelfile

import (
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
)

// MarshalJSON returns the model as a model file, with the defaults filled in and
// one spelling for each value. [Parse] reads it back as the same model, unless it
// has secrets: they are written as "[redacted]", which Parse refuses so that the
// placeholder never becomes a password.
func (m Model) MarshalJSON() ([]byte, error) {
	m.Name = cmp.Or(m.Name, DefaultName)
	// The v1 options sort map keys. HTML escaping would obscure the & and > of commands.
	return json.Marshal(printFields(Config{}.modelKeys(&m)), jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
}

// object is a JSON object that keeps its members in order.
type object []member

type member struct {
	key   string
	value any
}

func printFields(fields []field) object {
	printed := object{}
	for _, f := range inPrintOrder(fields) {
		if f.print == nil {
			continue
		}
		if value, empty := f.print(); !empty || f.printIfEmpty {
			printed = append(printed, member{f.key, value})
		}
	}
	return printed
}

func inPrintOrder(fields []field) []field {
	ordered := slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return f.printAfter != "" })
	for _, f := range fields {
		if f.printAfter != "" {
			at := slices.IndexFunc(ordered, func(other field) bool { return other.key == f.printAfter })
			ordered = slices.Insert(ordered, at+1, f)
		}
	}
	return ordered
}

func (o object) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if err := encoder.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, m := range o {
		if err := cmp.Or(encoder.WriteToken(jsontext.String(m.key)), json.MarshalEncode(encoder, m.value)); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndObject)
}
