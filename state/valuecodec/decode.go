package valuecodec

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"reflect"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/state"
)

var (
	// lenientOptions are those of encoding/json, which continues after a field that does not fit.
	lenientOptions = jsonv1.DefaultOptionsV1()
	strictOptions  = json.JoinOptions(lenientOptions, jsonv1.ReportErrorsWithLegacySemantics(false), json.RejectUnknownMembers(true))
)

// Decode returns the value that [Encode] encoded. If encoded does not fit T, it returns the
// fields that do fit and a NotValid error that names one that does not. To ignore unknown
// fields, pass json.RejectUnknownMembers(false).
func Decode[T any](encoded Value, options ...json.Options) (T, error) {
	strict := strictOptions
	if len(options) > 0 {
		strict = json.JoinOptions(strict, json.JoinOptions(options...))
	}
	value, err := decode[T](encoded, strict)
	if err != nil {
		return decodePartially[T](encoded, err)
	}
	return value, nil
}

// decodePartially returns the fields that fit T after a strict decode has failed with cause.
func decodePartially[T any](encoded Value, cause error) (T, error) {
	value, _ := decode[T](encoded, lenientOptions) // cause has the location of the first defect.
	// A marshal method may write a computed field, which decoding does not need.
	if again, encodeErr := splitSecrets(&value, getTypeInfo(reflect.TypeFor[T]())); encodeErr == nil &&
		bytes.Equal(again.JSON, encoded.JSON) && maps.EqualFunc(again.Secrets, encoded.Secrets, bytes.Equal) {
		return value, nil
	}
	return value, invalid.Errorf("%w", cause)
}

func decode[T any](encoded Value, options json.Options) (value T, err error) {
	if len(encoded.JSON) == 0 {
		return value, nil
	}
	var unmarshalers *json.Unmarshalers
	if getTypeInfo(reflect.TypeFor[T]()).hasFlags {
		unmarshalers = flagUnmarshalers
	}
	unused := maps.Clone(encoded.Secrets)
	if len(unused) > 0 {
		unmarshalers = json.JoinUnmarshalers(newSecretUnmarshaler(unused), unmarshalers)
	}
	if unmarshalers != nil {
		options = json.JoinOptions(options, json.WithUnmarshalers(unmarshalers))
	}
	err = jsonparse.Redact(json.Unmarshal(encoded.JSON, &value, options))
	if len(unused) > 0 {
		value = *restoreByFieldPath(&value, unused)
	}
	if isStrict, _ := json.GetOption(options, json.RejectUnknownMembers); isStrict && err == nil && len(unused) > 0 {
		err = invalid.Errorf("the secret at %.200q has no field of type state.Secret", slices.Min(slices.Collect(maps.Keys(unused))))
	}
	return value, err
}

// newSecretUnmarshaler decodes each secret from secrets, and deletes it there. The pointer is
// made of the stored names, so it does not depend on how those match the fields.
func newSecretUnmarshaler(secrets map[string][]byte) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, secret *state.Secret) error {
		data, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		pointer := string(decoder.StackPointer())
		text, found := secrets[pointer]
		if !found {
			return secret.UnmarshalJSON(data)
		}
		delete(secrets, pointer)
		*secret = state.NewSecret(string(text))
		return nil
	})
}
