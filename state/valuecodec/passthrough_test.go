package valuecodec_test

import (
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/valuecodec"
)

func TestSchemaOfValuePassesValuesThrough(t *testing.T) {
	var schema valuecodec.Schema[valuecodec.Value]
	expected := valuecodec.Value{JSON: []byte(`{"key":""}`), Secrets: map[string][]byte{"/key": []byte("secret")}, Version: 3}
	encoded, err := schema.Encode(expected)
	require.NoError(t, err)
	require.Equal(t, expected, encoded)
	decoded, err := schema.Decode(encoded)
	require.NoError(t, err)
	require.Equal(t, expected, decoded)

	for _, rejected := range []valuecodec.Value{{JSON: []byte(`{`)}, {Version: -1}, {JSON: []byte(`"` + strings.Repeat("x", valuecodec.MaxSize) + `"`)}} {
		_, err := schema.Encode(rejected)
		require.ErrorIs(t, err, errors.NotValid)
	}
}
