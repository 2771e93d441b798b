package agenttls

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAuthorityIsKeptAndADamagedOneIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	leftover := filepath.Join(filepath.Dir(path), ".ca.pem.draft-1")
	require.NoError(t, os.WriteFile(leftover, []byte("left by a crash"), 0o644))
	first, err := OpenAuthority(path)
	require.NoError(t, err)
	again, err := OpenAuthority(path)
	require.NoError(t, err)
	assert.Equal(t, first.Cert(), again.Cert())
	assert.NotContains(t, first.Cert(), "PRIVATE")
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())
	assert.NoFileExists(t, leftover)

	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	cert, key := pem.Decode(whole)
	cert.Bytes[len(cert.Bytes)-1]++
	other, err := NewAuthorityPEM()
	require.NoError(t, err)
	for name, damaged := range map[string][]byte{
		"empty":         {},
		"no key":        []byte(first.Cert()),
		"another's key": slices.Concat([]byte(first.Cert()), other),
		"bad signature": slices.Concat(pem.EncodeToMemory(cert), key),
	} {
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		_, err := OpenAuthority(path)
		assert.ErrorIs(t, err, errors.NotValid, name)
		assert.ErrorContains(t, err, path, name)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, damaged, after, name)
	}
}
