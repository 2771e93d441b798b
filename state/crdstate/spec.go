package crdstate

import (
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/state"
)

// secretKeyRef selects one key of a Secret in the object's namespace.
type secretKeyRef struct {
	Name string `json:"name"`
	Key  string `json:"key"`
}

// decodeSpec decodes the object's spec. A state.Secret in it is either a string or
// {"secretKeyRef": {...}}, for which it calls resolve. With an error it returns the fields that did decode.
func decodeSpec[S any](object *unstructured.Unstructured, resolve func(secretKeyRef) (state.Secret, error)) (spec S, _ error) {
	data, err := json.Marshal(object.Object["spec"], json.Deterministic(true))
	if err != nil {
		return spec, jsonparse.Redact(err)
	}
	var referenceErr error
	decodeSecret := json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, secret *state.Secret) error {
		value, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		if value.Kind() != '{' {
			return secret.UnmarshalJSON(value)
		}
		if *secret, err = resolveSecret(value, resolve); err != nil {
			referenceErr = cmp.Or(referenceErr, fmt.Errorf("the value at %q: %w", decoder.StackPointer(), err))
		}
		return nil
	})
	if err := jsonparse.Unmarshal(data, &spec, json.WithUnmarshalers(decodeSecret)); err != nil {
		// With this option, decoding continues after a field that does not fit.
		_ = jsonparse.Unmarshal(data, &spec, json.WithUnmarshalers(decodeSecret), jsonv1.ReportErrorsWithLegacySemantics(true))
		return spec, fmt.Errorf("%w; correct the spec, and make the CRD's schema match the Go type", err)
	}
	return spec, referenceErr
}

func resolveSecret(value jsontext.Value, resolve func(secretKeyRef) (state.Secret, error)) (state.Secret, error) {
	var source struct {
		Ref secretKeyRef `json:"secretKeyRef"`
	}
	if json.Unmarshal(value, &source, json.RejectUnknownMembers(true)) != nil || source.Ref.Name == "" || source.Ref.Key == "" {
		return state.Secret{}, errInvalidReference
	}
	return resolve(source.Ref)
}
