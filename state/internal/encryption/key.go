package encryption

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// KeySize is the length of a key in bytes.
const KeySize = 32

// noneID identifies the absence of encryption, in a key file too.
const noneID = "none"

// Key is an AES-256 key. fmt, slog and encoding/json show at most its ID. The zero Key is not valid.
type Key struct {
	id       string
	material state.Secret
	isStaged bool
}

// None returns the key that leaves records unencrypted.
func None() Key { return Key{id: noneID} }

// Stage returns key as a staged key: the first key only of a model that already has it.
func Stage(key Key) Key {
	key.isStaged = true
	return key
}

// NewKey returns a NotValid error unless material has [KeySize] bytes.
func NewKey(material []byte) (Key, error) {
	if len(material) != KeySize {
		return Key{}, invalid.Errorf("a key must have %d bytes, not %d", KeySize, len(material))
	}
	id, err := hkdf.Expand(sha256.New, material, "chandler key ID", 8)
	return Key{id: hex.EncodeToString(id), material: state.NewSecret(string(material))}, err
}

// String returns the key's ID, which is derived from the key and does not reveal it.
func (k Key) String() string { return k.id }

// ValidateKeys returns a NotValid error if keys has a zero Key, or starts with a staged one.
func ValidateKeys(keys []Key) error {
	if index := slices.IndexFunc(keys, func(key Key) bool { return key.id == "" }); index >= 0 {
		return invalid.Errorf("Keys[%d]: must not be the zero Key", index)
	}
	if len(keys) > 0 && keys[0].isStaged {
		return invalid.Errorf("the first key must not be staged: put the current key, or %q, before it", noneID)
	}
	return nil
}

// ParseKeys parses a key file. Its errors have a line number, and never quote the line.
func ParseKeys(text string) (keys []Key, _ error) {
	for index, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line, comment, _ := strings.Cut(line, "#")
		if strings.ContainsRune(strings.TrimSpace(comment), '\r') {
			return nil, invalid.Errorf("line %d: has a carriage return inside a comment; end lines with LF or CRLF", index+1)
		}
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		encoded, isStaged := strings.CutPrefix(line, "staged ")
		key, err := parseKey(strings.TrimSpace(encoded))
		if err != nil {
			return nil, invalid.Errorf("line %d: %w", index+1, err)
		}
		key.isStaged = isStaged
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, invalid.Errorf("has no key; %s", generateAdvice)
	}
	return keys, ValidateKeys(keys)
}

const generateAdvice = "`openssl rand -base64 32` prints one"

func parseKey(line string) (Key, error) {
	if line == noneID {
		return None(), nil
	}
	material, err := base64.StdEncoding.DecodeString(line)
	if err != nil || len(material) != KeySize {
		return Key{}, invalid.Errorf("is not a key: expected %d bytes as 44 characters of base64 in UTF-8 text; %s", KeySize, generateAdvice)
	}
	return NewKey(material)
}
