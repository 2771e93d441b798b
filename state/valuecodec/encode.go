package valuecodec

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// The limits of [Encode].
const (
	// MaxSize limits the bytes of a value's JSON and secrets.
	MaxSize = 1 << 20
	// MaxDepth limits the nesting of a value's objects and arrays.
	MaxDepth = 1000
)

// encodeOptions are those of encoding/json, which would replace invalid UTF-8 silently.
var encodeOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false))

// Encode returns the JSON of value, with its secrets separate. It returns a NotValid error if
// value would not read back equal, or exceeds [MaxSize] or [MaxDepth].
func Encode[T any](value T) (Value, error) { return encode(&value, checkLimits) }

// encode calls check, which may be nil, before it verifies the round trip.
func encode[T any](value *T, check func(Value) error) (Value, error) {
	if _, isEmpty := any(value).(*struct{}); isEmpty {
		return Value{}, nil
	}
	info := getTypeInfo(reflect.TypeFor[T]())
	encoded, err := splitSecrets(value, info)
	if err == nil && check != nil {
		err = check(encoded)
	}
	if err == nil && !info.isPlain {
		err = verifyRoundTrip(value, encoded)
	}
	if err != nil {
		return Value{}, invalid.Errorf("cannot be encoded: %w", err)
	}
	return encoded, nil
}

func splitSecrets[T any](value *T, info *typeInfo) (encoded Value, err error) {
	if info.isPlain {
		encoded.JSON, err = json.Marshal(value, encodeOptions)
		return encoded, err
	}
	addSecret := func(key string, secret state.Secret) {
		if !secret.IsZero() {
			if encoded.Secrets == nil {
				encoded.Secrets = map[string][]byte{}
			}
			encoded.Secrets[key] = []byte(secret.Reveal())
		}
	}
	if info.needsFieldPaths {
		// This detects a cycle, which replaceSecrets would follow forever.
		if _, err := json.Marshal(value, encodeOptions); err != nil {
			return Value{}, err
		}
		value = replaceSecrets(value, func(path string, secret state.Secret) state.Secret {
			addSecret(path, secret)
			return state.Secret{}
		})
	}
	marshalers := json.MarshalToFunc(func(encoder *jsontext.Encoder, secret *state.Secret) error {
		if kind, length := encoder.StackIndex(encoder.StackDepth()); kind == '{' && length%2 == 0 {
			return errors.New("a secret cannot be a map key")
		}
		err := encoder.WriteToken(jsontext.String(""))
		addSecret(string(encoder.StackPointer()), *secret)
		return err
	})
	if info.hasFlags {
		marshalers = json.JoinMarshalers(marshalers, flagMarshalers)
	}
	encoded.JSON, err = json.Marshal(value, encodeOptions, json.WithMarshalers(marshalers))
	return encoded, err
}

func verifyRoundTrip[T any](value *T, encoded Value) error {
	decoded, err := Decode[T](encoded)
	if difference := findDifference(reflect.ValueOf(value).Elem(), reflect.ValueOf(&decoded).Elem()); difference != nil && (err == nil || difference.isCause) {
		return difference
	}
	return err
}

func checkLimits(encoded Value) error {
	size := len(encoded.JSON)
	for key, secret := range encoded.Secrets {
		size += len(key) + len(secret)
	}
	if size > MaxSize {
		return fmt.Errorf("it takes %d bytes, and the limit is %d", size, MaxSize)
	}
	if bytes.Count(encoded.JSON, []byte("{"))+bytes.Count(encoded.JSON, []byte("[")) <= MaxDepth {
		return nil
	}
	if depth := measureDepth(encoded.JSON); depth > MaxDepth {
		return fmt.Errorf("it is nested %d levels deep, and the limit is %d", depth, MaxDepth)
	}
	return nil
}

// measureDepth returns the deepest nesting in data, which is valid JSON. It is several times
// faster than a jsontext.Decoder.
func measureDepth(data []byte) (maximum int) {
	depth, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
			maximum = max(maximum, depth)
		case c == '}' || c == ']':
			depth--
		}
	}
	return maximum
}
