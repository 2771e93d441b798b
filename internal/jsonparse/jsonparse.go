// Package jsonparse decodes JSON that may contain secrets.
package jsonparse

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
)

// storedOptions are those of encoding/json, which defines the stored formats, but with
// errors that have a location.
var storedOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Unmarshal decodes data as encoding/json does, with additional options. Its error has the
// location of the defect, and never a value from data.
func Unmarshal(data []byte, target any, options ...json.Options) error {
	return Redact(json.Unmarshal(data, target, append([]json.Options{storedOptions}, options...)...))
}

// Redact replaces an error of encoding/json/v2 or jsontext, whose text may quote the
// input, with one that has only a location and a type. It returns nil for nil.
func Redact(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("invalid JSON at byte %d", syntax.ByteOffset)
	}
	switch semantic, ok := errors.AsType[*json.SemanticError](err); {
	case err == nil:
		return nil
	case !ok:
		return errors.New("invalid JSON")
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("unknown field %.200q", semantic.JSONPointer)
	default:
		return fmt.Errorf("the value at %.200q is not a valid %v", semantic.JSONPointer, semantic.GoType)
	}
}
