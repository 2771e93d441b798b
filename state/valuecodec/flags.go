package valuecodec

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"reflect"

	"github.com/chandler-go/chandler/state"
)

// flagTypes are those of package state with fields that are tagged `json:"-"`. flagMarshalers and
// flagUnmarshalers keep those fields.
var flagTypes, flagMarshalers, flagUnmarshalers = joinFlagCodecs(
	newFlagCodec(func(r *state.WorkloadReport) flags { return flags{Stale: &r.Stale} }),
	newFlagCodec(func(r *state.FirewallReport) flags { return flags{Stale: &r.Stale} }),
	newFlagCodec(func(r *state.OperatorReport) flags { return flags{Stale: &r.Stale} }),
	newFlagCodec(func(a *state.Attachment) flags { return flags{Stale: &a.Stale} }),
	newFlagCodec(func(s *state.Storage) flags { return flags{Stale: &s.Stale, Deferred: &s.Deferred} }),
)

// flags points to the fields of one value.
type flags struct {
	Stale    *bool `json:"stale,omitzero"`
	Deferred *bool `json:"deferred,omitzero"`
}

// flagged is encoded as one object, with the members of both fields.
type flagged[T any] struct {
	Value *T    `json:",embed"`
	Flags flags `json:",embed"`
}

type flagCodec struct {
	valueType    reflect.Type
	marshalers   *json.Marshalers
	unmarshalers *json.Unmarshalers
}

func newFlagCodec[T any](getFlags func(*T) flags) flagCodec {
	omitFalse := func(flag *bool) *bool {
		if flag == nil || !*flag {
			return nil
		}
		return flag
	}
	return flagCodec{
		reflect.TypeFor[T](),
		json.MarshalToFunc(func(encoder *jsontext.Encoder, value *T) error {
			all := getFlags(value)
			return json.MarshalEncode(encoder, &flagged[T]{value, flags{omitFalse(all.Stale), omitFalse(all.Deferred)}})
		}),
		json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, value *T) error {
			return json.UnmarshalDecode(decoder, &flagged[T]{value, getFlags(value)})
		}),
	}
}

func joinFlagCodecs(codecs ...flagCodec) (types []reflect.Type, marshalers *json.Marshalers, unmarshalers *json.Unmarshalers) {
	for _, codec := range codecs {
		types = append(types, codec.valueType)
		marshalers = json.JoinMarshalers(marshalers, codec.marshalers)
		unmarshalers = json.JoinUnmarshalers(unmarshalers, codec.unmarshalers)
	}
	return types, marshalers, unmarshalers
}
