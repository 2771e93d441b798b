package valuecodec

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
)

// Value is an encoded value, which a host that lacks its type can store too. The zero Value
// decodes to the zero value of any type.
type Value struct {
	// JSON has an empty string for each state.Secret.
	JSON jsontext.Value `json:"json,omitempty"`
	// Secrets has the text of each secret that is not empty, by its JSON pointer. If a type
	// with a marshal method contains secrets, the keys are field paths such as `.Users[0].Key`.
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// Version is that of the [Schema] which encoded the value.
	Version int `json:"version,omitempty"`
}

// Equal compares the encodings.
func (v Value) Equal(other Value) bool {
	return v.Version == other.Version && bytes.Equal(v.JSON, other.JSON) && maps.EqualFunc(v.Secrets, other.Secrets, bytes.Equal)
}

// Marshal returns the JSON of the [Value] for value, which includes its secrets. Unlike
// [Encode], it has no limit on size or depth.
func Marshal[T any](value T) ([]byte, error) {
	encoded, err := encode(&value, nil)
	if err != nil {
		return nil, err
	}
	return json.Marshal(&encoded, encodeOptions)
}

// Unmarshal replaces *target with the value that [Marshal] encoded. Its options and errors
// are those of [Decode].
func Unmarshal[T any](data []byte, target *T, options ...json.Options) (err error) {
	var encoded Value
	if err := jsonparse.Unmarshal(data, &encoded, json.RejectUnknownMembers(true)); err != nil {
		return invalid.Errorf("data is not a result of valuecodec.Marshal: %w", err)
	}
	if _, isEmpty := any(target).(*struct{}); encoded.JSON == nil && !isEmpty {
		return invalid.Errorf(`data is not a result of valuecodec.Marshal: it has no member "json"`)
	}
	*target, err = Decode[T](encoded, options...)
	return err
}
