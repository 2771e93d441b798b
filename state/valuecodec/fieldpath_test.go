package valuecodec_test

import (
	"encoding/json"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

type login struct {
	Password state.Secret `json:"pass.word,omitzero"`
}

type account struct {
	login
	state.Credentials
	Token     state.Secret
	Omitted   login `json:",omitzero"`
	Backups   []*login
	ByName    map[string]state.Secret
	ByAddress map[netip.Addr][1]state.Secret
	Method    withMarshalMethod
}

func newAccount() account {
	secret := state.NewSecret
	return account{
		login: login{secret("embedded")}, Credentials: state.Credentials{Username: "robot", Password: secret("exported")},
		Token: secret("\xff"), Omitted: login{secret("omitted")}, Backups: []*login{nil, {secret("[redacted]")}},
		ByName:    map[string]state.Secret{"a": secret("lower"), "A": {}, `"].B`: secret("quoted")},
		ByAddress: map[netip.Addr][1]state.Secret{netip.MustParseAddr("10.0.0.1"): {secret("array")}},
		Method:    withMarshalMethod{secret("method")},
	}
}

// readFormat2 returns what the second release stored for newAccount.
func readFormat2(t *testing.T) (stored valuecodec.Value) {
	data, err := os.ReadFile("testdata/format-2.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &stored))
	return stored
}

func TestValueOfFormat2ReadsBackWhole(t *testing.T) {
	decoded, err := valuecodec.Decode[account](readFormat2(t))
	require.NoError(t, err)
	assert.Equal(t, newAccount(), decoded)
}

func TestValueOfFormat2KeepsItsSecretsWhenItsTypeGainsTags(t *testing.T) {
	type tagged struct {
		login
		state.Credentials
		Token     state.Secret                   `json:"token"`
		Omitted   login                          `json:"omitted"`
		Backups   []*login                       `json:"backups"`
		ByName    map[string]state.Secret        `json:"byName"`
		ByAddress map[netip.Addr][1]state.Secret `json:"byAddress"`
		Method    withMarshalMethod              `json:"method"`
	}
	decoded, err := valuecodec.Decode[tagged](readFormat2(t))
	require.NoError(t, err)
	assert.Equal(t, newAccount(), account(decoded))
}

func TestSecretOfFormat2WhoseFieldWasRenamedIsAnError(t *testing.T) {
	stored := valuecodec.Value{JSON: []byte(`{}`), Secrets: map[string][]byte{".token": []byte("hunter2")}}
	_, err := valuecodec.Decode[login](stored)
	assert.EqualError(t, err, `the secret at ".token" has no field of type state.Secret`)
}
