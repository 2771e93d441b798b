package valuecodec_test

import (
	"flag"
	"net/netip"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

func TestMain(m *testing.M) {
	// Property tests are the same on each run, unless the flag is given.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// node has a secret in each kind of container.
type node struct {
	state.Credentials
	Text     string `json:"a/b~c"`
	Number   int64
	Bytes    []byte
	Address  netip.Addr
	Time     time.Time
	Optional *state.Secret `json:",omitempty"`
	Pair     [2]state.Secret
	ByName   map[string]state.Secret
	ByNumber map[int][]state.Secret
	Children []*node
	Report   state.WorkloadReport
	Dynamic  any
}

// generator records whether it has drawn something that the codec must refuse.
type generator struct {
	*rapid.T
	mustRefuse bool
}

const secretMarker = "hunter2"

var (
	anyKey    = rapid.OneOf(rapid.SampledFrom([]string{"", "0", "a", "A", "/", "~0", `"]`, ".a"}), rapid.StringN(0, 4, -1))
	anySecret = rapid.OneOf(
		rapid.SampledFrom([]state.Secret{{}, state.NewSecret("[redacted]")}),
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 4), func(suffix []byte) state.Secret { return state.NewSecret(secretMarker + string(suffix)) }),
	)
)

func (g *generator) drawDynamic(depth int) any {
	switch choice := rapid.IntRange(0, 20).Draw(g.T, "dynamic"); {
	case choice == 10:
		g.mustRefuse = true
		return rapid.SampledFrom([]any{int64(1<<53 + 1), 1, []string{"a"}, "\xff", state.NewSecret("a"), Base{}, time.Time{}}).Draw(g.T, "lossy")
	case choice%4 == 1 && depth > 0:
		return []any{g.drawDynamic(depth - 1), g.drawDynamic(depth - 1)}
	case choice%4 == 2 && depth > 0:
		return map[string]any{anyKey.Draw(g.T, "key"): g.drawDynamic(depth - 1)}
	default:
		return rapid.OneOf(rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Float64().AsAny(), anyKey.AsAny()).Draw(g.T, "scalar")
	}
}

func (g *generator) drawNode(depth int) *node {
	t := g.T
	n := &node{
		Password: anySecret.Draw(t, "password"), Text: rapid.String().Draw(t, "text"), Number: rapid.Int64().Draw(t, "number"),
		Bytes: rapid.SliceOfN(rapid.Byte(), 0, 4).Draw(t, "bytes"), Address: netip.AddrFrom4([4]byte{10, rapid.Byte().Draw(t, "address")}),
		Time: time.Unix(0, rapid.Int64().Draw(t, "time")).UTC(), Optional: rapid.Ptr(anySecret, true).Draw(t, "optional"),
		Pair:     [2]state.Secret(rapid.SliceOfN(anySecret, 2, 2).Draw(t, "pair")),
		ByName:   rapid.MapOfN(anyKey, anySecret, 0, 4).Draw(t, "byName"),
		ByNumber: rapid.MapOfN(rapid.Int(), rapid.SliceOfN(anySecret, 0, 2), 0, 3).Draw(t, "byNumber"),
		Report:   state.WorkloadReport{Stale: rapid.Bool().Draw(t, "stale")}, Dynamic: g.drawDynamic(2),
	}
	for range rapid.IntRange(0, depth).Draw(t, "childCount") {
		n.Children = append(n.Children, nil, g.drawNode(depth-1))
	}
	return n
}

func checkValue[T any](g *generator, value T) {
	encoded, err := valuecodec.Encode(value)
	if g.mustRefuse {
		require.ErrorIs(g, err, errors.NotValid)
		return
	}
	require.NoError(g, err)
	require.NotContains(g, string(encoded.JSON), secretMarker)
	decoded, err := valuecodec.Decode[T](encoded)
	require.NoError(g, err)
	require.Equal(g, value, decoded)
	require.ElementsMatch(g, valuecodec.ListSecrets(value), valuecodec.ListSecrets(decoded))
	again, err := valuecodec.Encode(decoded)
	require.NoError(g, err)
	require.True(g, encoded.Equal(again), "an equal value has the same encoding")
	requireRoundTrip(g, value)
}

func TestAnyValueReadsBackEqualOrIsRefused(t *testing.T) {
	type withFieldPaths struct {
		Node   *node
		Hidden withMarshalMethod
	}
	rapid.Check(t, func(t *rapid.T) {
		g := &generator{T: t}
		value := g.drawNode(2)
		checkValue(g, value)
		checkValue(g, withFieldPaths{value, withMarshalMethod{state.NewSecret(secretMarker)}})
	})
}

// Encode does not verify a plain type, so only this test does.
func TestAnyValueOfAPlainTypeReadsBackEqual(t *testing.T) {
	type plain struct {
		Base
		Count    uint64 `json:"count,omitempty"`
		Ratio    float32
		Optional *int `json:",omitzero"`
		Digest   [2]byte
		Duration time.Duration
		Lists    map[int8][]*Base
	}
	values := rapid.Make[plain]()
	rapid.Check(t, func(t *rapid.T) { checkValue(&generator{T: t}, values.Draw(t, "value")) })
}
