package jsonparse_test

import (
	"encoding/json/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/jsonparse"
)

type account struct {
	Password string
	PIN      int8
	Address  netip.Addr
	Expires  time.Time
	Key      []byte
}

func TestErrorHasTheLocationAndNoValue(t *testing.T) {
	for input, expected := range map[string]string{
		`{"Password": "\hunter2"}`: "invalid JSON at byte 14",
		`{"Password": hunter2}`:    "invalid JSON at byte 13",
		`{} hunter2`:               "invalid JSON at byte 3",
		`{"Password": "hunter2`:    "invalid JSON at byte 21",
		`{"PIN": 4711}`:            `the value at "/PIN" is not a valid int8`,
		`{"Address": "hunter2"}`:   `the value at "/Address" is not a valid netip.Addr`,
		`{"Expires": "hunter2"}`:   `the value at "/Expires" is not a valid time.Time`,
		`{"Key": "hunter2!"}`:      `the value at "/Key" is not a valid []uint8`,
		`{"Token": "hunter2"}`:     `unknown field "/Token"`,
	} {
		assert.EqualError(t, jsonparse.Unmarshal([]byte(input), &account{}, json.RejectUnknownMembers(true)), expected, input)
	}
}

func TestUnmarshalMatchesNamesAsEncodingJSONDoes(t *testing.T) {
	var decoded account
	require.NoError(t, jsonparse.Unmarshal([]byte(`{"password": "hunter2", "unknown": 1}`), &decoded))
	assert.Equal(t, account{Password: "hunter2"}, decoded)
}
