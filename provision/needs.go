package provision

import (
	"fmt"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// GetNeed returns the output of the record's one need of kind: what that need's driver observed,
// or a [state.ApplicationOutput]. It is NotValid if the record has no such need, or several, or
// if the output does not fit T. For several, use [DecodeOutput] on each of the record's Needs.
//
//	role, err := p.GetNeed[Login]("roles")
func (p *Pass[S, O]) GetNeed[T any](kind string) (T, error) { return DecodeNeed[T](p.Needs, kind) }

// DecodeNeed is [Pass.GetNeed] for the Needs of a record, as in a dry run.
func DecodeNeed[T any](needs []state.NeedOutput, kind string) (output T, _ error) {
	var matches []state.NeedOutput
	for _, need := range needs {
		if need.Kind == kind {
			matches = append(matches, need)
		}
	}
	if len(matches) != 1 {
		return output, invalid.Errorf("must have one need of kind %q, and has %d", kind, len(matches))
	}
	return DecodeOutput[T](matches[0])
}

// DecodeOutput returns the output of one need, with its secrets. It is NotValid if that does not fit T.
func DecodeOutput[T any](need state.NeedOutput) (T, error) {
	value := valuecodec.Value{JSON: need.JSON, Secrets: make(map[string][]byte, len(need.Secrets))}
	for key, secret := range need.Secrets {
		value.Secrets[key] = []byte(secret.Reveal())
	}
	output, err := valuecodec.Decode[T](value)
	if err != nil {
		return output, fmt.Errorf("the output of %s %q does not fit %T: %w", need.Kind, need.Ref.Name, output, err)
	}
	return output, nil
}
