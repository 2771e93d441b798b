package store_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/secrettest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func withKeys(keys ...store.Key) store.Config { return store.Config{Keys: keys} }

func openWithKeys(t *testing.T, b backend.Backend, keys ...store.Key) *store.Store {
	t.Helper()
	s, err := store.OpenBackend(b, withKeys(keys...))
	require.NoError(t, err)
	return s
}

func (d *disk) joinValues() []byte { return bytes.Join(slices.Collect(maps.Values(d.records)), nil) }

func TestBackupIsEncryptedAndNeedsItsKey(t *testing.T) {
	key, other := secrettest.NewKey(t), secrettest.NewKey(t)
	s, err := store.New(withKeys(key))
	require.NoError(t, err)
	secrets := secrettest.Write(t, s)
	var backup bytes.Buffer
	require.NoError(t, s.Backup(t.Context(), &backup))
	assert.Empty(t, secrets.Find(backup.Bytes()))

	for expected, keys := range map[string][]store.Key{"no key was given": nil, `not among the given keys ["` + other.String(): {other}} {
		_, err := store.Restore(bytes.NewReader(backup.Bytes()), withKeys(keys...))
		assert.ErrorIs(t, err, store.ErrKeyRequired)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, `the model is encrypted with key "`+key.String())
		assert.ErrorContains(t, err, expected)
	}

	restored, err := store.Restore(&backup, withKeys(store.NoEncryption(), key))
	require.NoError(t, err)
	secrets.RequireReadable(t, restored)
	require.NoError(t, restored.Backup(t.Context(), &backup))
	assert.Len(t, secrets.Find(backup.Bytes()), len(secrets))
}

func TestKeyIsRotatedOnceAndCanBeRemoved(t *testing.T) {
	d, first, second := newDisk(), secrettest.NewKey(t), secrettest.NewKey(t)
	secrets := secrettest.Write(t, openWithKeys(t, d, first))
	revision := d.revision
	openWithKeys(t, d, first, second)
	assert.Equal(t, revision, d.revision, "a key that is not first causes no write")

	secrets.RequireReadable(t, openWithKeys(t, d, second, first))
	assert.Equal(t, revision+1, d.revision)
	secrets.RequireReadable(t, openWithKeys(t, d, second))
	assert.Equal(t, revision+1, d.revision)
	assert.Empty(t, secrets.Find(d.joinValues()))

	secrets = secrettest.Write(t, openWithKeys(t, d, store.NoEncryption(), second))
	secrets.RequireReadable(t, openWithKeys(t, d))
	assert.Len(t, secrets.Find(d.joinValues()), len(secrets))
}

// A replica that still has the first list of a rolling rotation must not undo the second.
func TestModelUnderAStagedKeyStaysUnderIt(t *testing.T) {
	next := secrettest.NewKey(t)
	for _, previous := range []store.Key{store.NoEncryption(), secrettest.NewKey(t)} {
		for _, isCreatedBefore := range []bool{true, false} {
			d := newDisk()
			if isCreatedBefore {
				secrets := secrettest.Write(t, openWithKeys(t, d, previous, store.StageKey(next)))
				secrets.RequireReadable(t, openWithKeys(t, d, previous))
			}
			openWithKeys(t, d, next, previous)
			revision := d.revision
			restarted := openWithKeys(t, d, previous, store.StageKey(next))
			assert.Equal(t, revision, d.revision)

			secrets := secrettest.Write(t, restarted)
			assert.Empty(t, secrets.Find(d.joinValues()))
			secrets.RequireReadable(t, openWithKeys(t, d, next))
		}
	}
	_, err := store.New(withKeys(store.StageKey(next)))
	assert.ErrorContains(t, err, "the first key must not be staged")
}

// erasingDisk is a disk whose erasure can fail.
type erasingDisk struct {
	*disk
	checkErr, eraseErr error
	eraseCount         int
}

func (d *erasingDisk) CheckErase(context.Context) error { return d.checkErr }

func (d *erasingDisk) Erase(context.Context) error {
	d.eraseCount++
	return d.eraseErr
}

func TestInterruptedEncryptionResumesAtTheNextOpen(t *testing.T) {
	d, key, failure := &erasingDisk{disk: newDisk()}, secrettest.NewKey(t), errors.New("injected failure")
	secrets := secrettest.Write(t, openWithKeys(t, d))
	revision := d.revision
	requireOpenFails := func() {
		t.Helper()
		_, err := store.OpenBackend(d, withKeys(key))
		require.ErrorIs(t, err, failure)
	}
	d.checkErr = failure
	requireOpenFails()
	d.checkErr, d.before = nil, func([]backend.Record) error { return failure }
	requireOpenFails()
	assert.Equal(t, revision, d.revision)

	d.before, d.eraseErr = nil, failure
	requireOpenFails()
	assert.Empty(t, secrets.Find(d.joinValues()))
	d.eraseErr = nil
	for range 2 {
		secrets.RequireReadable(t, openWithKeys(t, d, key))
		assert.Equal(t, 2, d.eraseCount)
	}
}

func TestModifiedOrMovedCiphertextIsRefused(t *testing.T) {
	d, key := newDisk(), secrettest.NewKey(t)
	s := openWithKeys(t, d, key)
	web, err := s.AddApplication(t.Context(), store.Application{Name: "web", Spec: spec("v1")})
	require.NoError(t, err)
	id := [2]string{"spec", string(web.UID)}
	original := string(d.records[id])
	for _, value := range []string{
		string(d.records[[2]string{"application", string(web.UID)}]),
		strings.Replace(original, `":"`, `":"AAAA`, 1),
		original[:len(original)/2],
		fmt.Sprintf(`{"ciphertext":"AAAA","key":"%s"}`, key),
	} {
		d.records[id] = []byte(value)
		_, err := store.OpenBackend(d, withKeys(key))
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, "corrupt spec record")
	}
}

func TestKeyIsValidatedAndNeverPrinted(t *testing.T) {
	_, err := store.NewKey(make([]byte, 16))
	assert.EqualError(t, err, "a key must have 32 bytes, not 16")
	_, err = store.New(withKeys(store.NoEncryption(), store.Key{}))
	assert.EqualError(t, err, "Keys[1]: must not be the zero Key")

	material := strings.Repeat("k", 32)
	key, err := store.NewKey([]byte(material))
	require.NoError(t, err)
	encoded, err := json.Marshal([]store.Key{key})
	require.NoError(t, err)
	assert.Empty(t, secrettest.Secrets{"key": state.NewSecret(material)}.Find(fmt.Appendf(encoded, "%v %+[1]v %#[1]v %x", withKeys(key), key)))
}

func TestKeyFileFormat(t *testing.T) {
	material := bytes.Repeat([]byte{0xfb}, 32)
	line := base64.StdEncoding.EncodeToString(material)
	key, err := store.NewKey(material)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "keys")
	readKeys := func(text string) ([]store.Key, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return store.ReadKeyFile(path)
	}
	for _, text := range []string{line + "\nnone", "\ufeff# current\r\n\r\n\t" + line + " # since May\r\nnone \r\n"} {
		keys, err := readKeys(text)
		require.NoError(t, err)
		assert.Equal(t, []store.Key{key, store.NoEncryption()}, keys)
	}
	keys, err := readKeys("none\nstaged  " + line)
	require.NoError(t, err)
	assert.Equal(t, []store.Key{store.NoEncryption(), store.StageKey(key)}, keys)
	for text, expected := range map[string]string{
		"staged " + line:            "must not be staged",
		"":                          "has no key",
		"# " + line:                 "has no key",
		"\n" + line[:40]:            "line 2: is not a key",
		line + " " + line:           "line 1: is not a key",
		fmt.Sprintf("%x", material): "line 1: is not a key",
		"none # first\r" + line:     "line 1: has a carriage return",
		strings.Repeat("\n", 1<<17): "is larger than",
	} {
		_, err := readKeys(text)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), line[:8])
	}
	_, err = store.ReadKeyFile(path + "-missing")
	assert.ErrorIs(t, err, os.ErrNotExist)
}
