package compat_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state/store"
)

// fixtureKey encrypts the fixtures that are in a directory named "encrypted".
var fixtureKey = must(store.NewKey([]byte("the key of the encrypted fixture")))

type recordKey struct{ Kind, ID string }

// storedRecords has the flattened JSON of each record in an unencrypted backup.
type storedRecords map[recordKey]map[string]string

func parseBackup(backup []byte) storedRecords {
	records := storedRecords{}
	for line := range bytes.Lines(backup) {
		var record struct {
			recordKey
			Value json.RawMessage
		}
		if must(0, json.Unmarshal(line, &record)); record.Kind != "" {
			records[record.recordKey] = flattenJSON(record.Value)
		}
	}
	return records
}

func (s storedRecords) hasField(kind, field string) bool {
	for key, fields := range s {
		for path := range fields {
			if key.Kind == kind && strings.HasPrefix(path+".", "."+field+".") {
				return true
			}
		}
	}
	return false
}

func takeBackup(t *testing.T, s *store.Store) []byte {
	t.Helper()
	var backup bytes.Buffer
	require.NoError(t, s.Backup(t.Context(), &backup))
	return backup.Bytes()
}

// requireStoredFields checks that s has every field of the fixture's backup, including those that
// no call returns. Formats 1 and 2 have fields that opening converts, so it checks nothing of them.
func requireStoredFields(t *testing.T, s *store.Store, fixture string) {
	t.Helper()
	if name := filepath.Base(fixture); strings.HasPrefix(name, "format-1") || name == "format-2" {
		return
	}
	decrypted := must(store.Restore(bytes.NewReader(takeBackup(t, s)), store.Config{Keys: []store.Key{store.NoEncryption(), fixtureKey}}))
	actual := parseBackup(takeBackup(t, decrypted))
	for key, fields := range parseBackup(must(os.ReadFile(filepath.Join(fixture, "backup.jsonl")))) {
		if key.Kind == "identity" { // Each restore replaces it.
			require.NotZero(t, s.StateIdentity())
			continue
		}
		for path, expected := range fields {
			if actual[key][path] != expected {
				require.Equal(t, expected, actual[key][path], "%v%s", key, path)
			}
		}
	}
}
