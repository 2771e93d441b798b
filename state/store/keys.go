package store

import (
	"fmt"
	"io"
	"os"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/internal/encryption"
)

// ErrKeyRequired is the kind of error for a model or a backup that is encrypted with a key that
// was not given. Such an error is also NotValid, and nothing was changed.
const ErrKeyRequired = encryption.ErrKeyRequired

// Key is an AES-256 key for [Config.Keys]. Printing it shows its ID, and never the key.
type Key = encryption.Key

// NewKey returns a NotValid error unless material is 32 bytes, which must be random.
func NewKey(material []byte) (Key, error) { return encryption.NewKey(material) }

// NoEncryption returns the key that stores records unencrypted. As the first of [Config.Keys], it
// decrypts a model, unless that model's key is staged.
func NoEncryption() Key { return encryption.None() }

// StageKey returns key as a staged key, which is one that other replicas are about to put first.
// A store does not change a model to a staged key, and leaves a model that already has that key
// as it is. So a replica that restarts during a rotation does not undo the rotation.
func StageKey(key Key) Key { return encryption.Stage(key) }

// ReadKeyFile returns the keys in a file, in order. Each line is 32 bytes in base64, as
// `openssl rand -base64 32` prints them, or the word "none" for [NoEncryption]. A line may start
// with the word "staged", for [StageKey]. Blank lines, and comments from "#", are ignored. Any
// other content, or no key, is NotValid.
func ReadKeyFile(path string) ([]Key, error) {
	const maxSize = 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("key file: %w", err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("key file: %w", err)
	}
	if len(text) > maxSize {
		return nil, invalid.Errorf("key file %q: is larger than %d bytes", path, maxSize)
	}
	keys, err := encryption.ParseKeys(string(text))
	if err != nil {
		return nil, fmt.Errorf("key file %q: %w", path, err)
	}
	return keys, nil
}
