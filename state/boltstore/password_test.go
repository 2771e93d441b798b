package boltstore

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

func TestFileHoldsOnlyHashesOfTheAgentsPasswords(t *testing.T) {
	ctx, path, encode := t.Context(), newPath(t), base64.StdEncoding.EncodeToString
	randoms := [][]byte{noise[:18], noise[18:36]}
	old, fresh := state.NewSecret(encode(randoms[0])), state.NewSecret(encode(randoms[1]))

	info := state.OperatorInfo{
		APIAddresses: []string{"10.0.0.1:17070"}, Version: "1.0.0", Pull: state.Credentials{Username: "robot", Password: state.NewSecret("pull")},
	}

	s := open(t, path)
	require.NoError(t, s.SetOperatorInfo(ctx, info))
	require.NoError(t, s.ModelOperator().AddPassword(ctx, old))
	require.NoError(t, s.RotateOperatorPassword(ctx))
	require.NoError(t, s.ModelOperator().AddPassword(ctx, fresh))
	require.NoError(t, s.ModelOperator().KeepOnlyPassword(ctx, fresh, 2))
	require.NoError(t, s.Close())

	file := readFile(t, path)
	for _, random := range randoms {
		for _, secret := range [][]byte{random, []byte(encode(random))} {
			for _, form := range []string{string(secret), encode(secret), hex.EncodeToString(secret)} {
				assert.False(t, bytes.Contains(file, []byte(form)), "the file holds %q", form)
			}
		}
	}
	// The hash is part of the format: another would lock out every running agent.
	mac := hmac.New(sha256.New, []byte(s.Model().UUID))
	mac.Write([]byte(fresh.Reveal()))
	hash := encode(mac.Sum(nil))
	assert.True(t, bytes.Contains(file, []byte(hash)), "the file must hold the hash")

	view := open(t, path).ModelOperator()
	for password, want := range map[state.Secret]bool{fresh: true, old: false, state.NewSecret(hash): false} {
		accepted, err := view.CheckPassword(ctx, password)
		require.NoError(t, err)
		assert.Equal(t, want, accepted, password.Reveal())
	}
	got, _, err := view.ModelOperator(ctx)
	require.NoError(t, err)
	assert.Equal(t, &info, got.Info)
}
