package valuecodec_test

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"go/ast"
	"go/parser"
	"go/token"
	"math"
	"math/big"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

func requireRoundTrip[T any](t require.TestingT, value T) {
	data, err := valuecodec.Marshal(value)
	require.NoError(t, err)
	var decoded T
	require.NoError(t, valuecodec.Unmarshal(data, &decoded))
	require.Equal(t, value, decoded)
}

func mustEncode[T any](t *testing.T, value T) valuecodec.Value {
	t.Helper()
	encoded, err := valuecodec.Encode(value)
	require.NoError(t, err)
	return encoded
}

func getEncodeError[T any](value T) error {
	_, err := valuecodec.Encode(value)
	return err
}

func TestSecretsAndFlagsOfStateTypesAreKept(t *testing.T) {
	spec := state.Spec{Image: "v1", SecretEnv: map[string]state.Secret{"a/~b": state.NewSecret("\xff[redacted]"), "empty": {}}}
	requireRoundTrip(t, state.Workload{Spec: &spec, Stable: &state.Revision{Spec: spec}, Report: state.WorkloadReport{Stale: true}})
	requireRoundTrip(t, state.Storage{Stale: true, Deferred: true, Attachments: []state.Attachment{{Stale: true}, {}}})
	requireRoundTrip(t, []state.FirewallReport{{Stale: true}, {Generation: 1}})
	requireRoundTrip(t, &state.OperatorReport{Stale: true})
	requireRoundTrip(t, state.Record[state.Secret, struct{}]{Spec: state.NewSecret("a"), Report: state.Report[struct{}]{Stale: true}})
	requireRoundTrip(t, state.NewSecret("root"))
}

// A field that is added to this list also needs a codec in flags.go, and a case in the test above.
func TestEveryFieldThatJSONOmitsFromStateTypesIsKnown(t *testing.T) {
	paths, err := filepath.Glob("../*.go")
	require.NoError(t, err)
	var omitted []string
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		var typeName string
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				typeName = spec.Name.Name
			} else if field, ok := node.(*ast.Field); ok && field.Tag != nil && strings.Contains(field.Tag.Value, `json:"-"`) {
				omitted = append(omitted, typeName+"."+field.Names[0].Name)
			}
		}
	}
	assert.ElementsMatch(t, []string{
		"WorkloadReport.Stale", "FirewallReport.Stale", "OperatorReport.Stale", "Attachment.Stale", "Storage.Stale", "Storage.Deferred",
	}, omitted)
}

func TestSecretsAreSeparateByJSONPointer(t *testing.T) {
	encoded := mustEncode(t, map[string][]state.Secret{"a/b": {{}, state.NewSecret("hunter2")}})
	assert.JSONEq(t, `{"a/b": ["", ""]}`, string(encoded.JSON))
	assert.Equal(t, map[string][]byte{"/a~1b/1": []byte("hunter2")}, encoded.Secrets)
}

// Base is embedded, and so must be exported.
type Base struct{ Name string }

type timestamped struct {
	time.Time
	Reason string
}

type zeroIfNegative int

func (n zeroIfNegative) IsZero() bool { return n <= 0 }

func TestValueThatWouldNotReadBackEqualIsRefused(t *testing.T) {
	type shadowed struct {
		Base
		Name string
	}
	type omitted struct {
		Count zeroIfNegative `json:",omitzero"`
	}
	cycle := map[string]any{}
	cycle["self"] = cycle
	secret := state.NewSecret("hunter2")
	for expected, err := range map[string]error{
		`at ["id"] is an interface that holds int64, and would read back as float64`: getEncodeError(map[string]any{"id": int64(1<<53 + 1)}),
		"holds []uint8, and would read back as string":                               getEncodeError[any]([]byte("hunter2")),
		"holds state.Secret":                    getEncodeError([]any{secret}),
		"at .hidden is not exported":            getEncodeError(struct{ hidden state.Secret }{secret}),
		"at .User.username is not exported":     getEncodeError(url.URL{User: url.UserPassword("root", "hunter2")}),
		"at .Base.Name would not read back":     getEncodeError(shadowed{Base: Base{"hunter2"}}),
		"at .Reason would not read back":        getEncodeError(timestamped{Reason: "hunter2"}),
		"at .Count would not read back":         getEncodeError(omitted{-1}),
		"the value would not read back":         getEncodeError(new([]string)),
		`at "/Cause" is not a valid error`:      getEncodeError(struct{ Cause error }{errors.New("hunter2")}),
		"has a key that would not read back":    getEncodeError(map[time.Time]int{time.Unix(0, 0).In(time.FixedZone("zone", 3600)): 1}),
		"a secret cannot be a map key":          getEncodeError(map[state.Secret]int{secret: 1}),
		"NaN":                                   getEncodeError(math.NaN()),
		"invalid UTF-8":                         getEncodeError("hunter2\xff"),
		"cycle":                                 getEncodeError(cycle),
		"takes 1048579 bytes, and the limit is": getEncodeError(state.NewSecret(strings.Repeat("a", valuecodec.MaxSize+1))),
	} {
		if assert.ErrorIs(t, err, errors.NotValid, expected) {
			assert.ErrorContains(t, err, expected)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestNestingIsLimited(t *testing.T) {
	nest := func(depth int) jsonv1.RawMessage {
		return []byte(strings.Repeat("[", depth) + `"\"[[\\"` + strings.Repeat("]", depth))
	}
	require.NoError(t, getEncodeError(nest(valuecodec.MaxDepth)))
	require.NoError(t, getEncodeError(make([]struct{}, 2*valuecodec.MaxDepth)))
	require.ErrorContains(t, getEncodeError(nest(valuecodec.MaxDepth+1)), "nested 1001 levels deep, and the limit is 1000")
}

// withComputedField writes a member that it does not read.
type withComputedField struct{ Width int }

func (c withComputedField) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"Width": c.Width, "Area": c.Width * c.Width}, json.Deterministic(true))
}

// withMarshalMethod hides its secret from the encoder's options.
type withMarshalMethod struct{ Token state.Secret }

func (m withMarshalMethod) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"Token": m.Token.Reveal()})
}

func TestEquivalentRepresentationsAreAccepted(t *testing.T) {
	type value struct {
		Time     time.Time
		Address  net.IP
		Raw      jsonv1.RawMessage
		Number   *big.Int
		Empty    []string `json:",omitempty"`
		Cache    func()   `json:"-"`
		Computed withComputedField
	}
	original := value{time.Now(), net.IP{10, 0, 0, 1}, []byte(`{ "a": "<" }`), new(big.Int).Lsh(big.NewInt(1), 80), []string{}, func() {}, withComputedField{3}}
	decoded, err := valuecodec.Decode[value](mustEncode(t, original))
	require.NoError(t, err)
	assert.True(t, original.Time.Equal(decoded.Time))
	assert.Equal(t, original.Number, decoded.Number)
	assert.Equal(t, original.Computed, decoded.Computed)
}

func TestSecretBehindAMarshalMethodIsSeparateToo(t *testing.T) {
	original := []*withMarshalMethod{{state.NewSecret("hunter2")}}
	assert.NotContains(t, string(mustEncode(t, original).JSON), "hunter2")
	assert.Equal(t, "hunter2", original[0].Token.Reveal())
	requireRoundTrip(t, original)
}

func TestChangedTypeIsAnErrorThatNamesTheField(t *testing.T) {
	stored := mustEncode(t, struct {
		Days, Region string
		Password     state.Secret
	}{"7", "north", state.NewSecret("hunter2")})

	tagged, err := valuecodec.Decode[struct {
		Days     string       `json:"days"`
		Region   string       `json:"region"`
		Password state.Secret `json:"password"`
	}](stored)
	require.NoError(t, err)
	assert.Equal(t, "hunter2", tagged.Password.Reveal())

	type renamed struct {
		Retention, Region string
		Password          state.Secret
	}
	partial, err := valuecodec.Decode[renamed](stored)
	assert.EqualError(t, err, `unknown field "/Days"`)
	assert.Equal(t, renamed{Region: "north", Password: tagged.Password}, partial)
	_, err = valuecodec.Decode[renamed](stored, json.RejectUnknownMembers(false))
	assert.NoError(t, err)

	type retyped struct {
		Days     int
		Region   string
		Password state.Secret
	}
	other, err := valuecodec.Decode[retyped](stored)
	assert.EqualError(t, err, `the value at "/Days" is not a valid int`)
	assert.Equal(t, retyped{Region: "north", Password: tagged.Password}, other)

	_, err = valuecodec.Decode[struct{ Days, Region, Password string }](stored)
	assert.ErrorIs(t, err, errors.NotValid)
	assert.EqualError(t, err, `the secret at "/Password" has no field of type state.Secret`)
}

func TestUnmarshalRefusesOtherJSON(t *testing.T) {
	for _, data := range []string{`{"image": "v1"}`, `{}`, `null`, `[1]`, ``} {
		assert.ErrorIs(t, valuecodec.Unmarshal([]byte(data), new(state.Spec)), errors.NotValid, data)
	}
	requireRoundTrip(t, struct{}{})
	requireRoundTrip(t, (*state.Spec)(nil))
}

func TestListSecretsAcceptsAnyValue(t *testing.T) {
	a, b, c := state.NewSecret("a"), state.NewSecret("b"), state.NewSecret("c")
	value := map[string]any{"list": []any{a, &a, state.Secret{}, nil}, "method": &withMarshalMethod{b}, "channel": make(chan int), "array": [1]state.Secret{c}}
	value["self"] = value
	assert.ElementsMatch(t, []state.Secret{a, b, c}, valuecodec.ListSecrets(value))
	assert.Empty(t, valuecodec.ListSecrets(nil))
}
