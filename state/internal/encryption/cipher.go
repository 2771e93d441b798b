// Package encryption encrypts a model's records between the store and its backend, so that the
// store's tables and codecs need not know which fields are secret.
//
// The whole value of a record is encrypted. Its kind and ID are not, and nor are the lease and
// the model's identity, which a database lists without a key.
package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/state"
)

// ErrKeyRequired is the kind of error for a record whose key was not given.
const ErrKeyRequired = errors.ConstError("the model is encrypted")

const (
	kindModel    backend.Kind = "model"
	kindLease    backend.Kind = "lease"
	kindRotation backend.Kind = "encryption"

	saltSize = 16
	// envelopePrefix starts every encrypted value, and no other.
	envelopePrefix = `{"ciphertext":`
)

// envelope is the stored form of an encrypted value.
type envelope struct {
	// Ciphertext is the salt, the nonce, the encrypted value and the tag.
	Ciphertext []byte `json:"ciphertext"`
	KeyID      string `json:"key"`
	// Model is set in the model's own record.
	*state.Model
}

// Cipher encrypts and decrypts the records of one model. It is safe for concurrent use.
type Cipher struct {
	// keys is not empty. Its elements have no isStaged, so that they compare by their material.
	keys, stagedKeys []Key

	mu sync.Mutex
	// rotation is the last such record that was read.
	rotation rotation
	// readKeys has the keys of the records that were read.
	readKeys []Key
}

// NewCipher returns a cipher that encrypts with the first of keys, if there is one.
func NewCipher(keys []Key) *Cipher {
	if len(keys) == 0 {
		return &Cipher{keys: []Key{None()}}
	}
	c := &Cipher{}
	for _, key := range keys {
		unstaged := Key{id: key.id, material: key.material}
		if c.keys = append(c.keys, unstaged); key.isStaged {
			c.stagedKeys = append(c.stagedKeys, unstaged)
		}
	}
	return c
}

// getTargetKey returns the key that every record should have: a staged key that the model has,
// or else the first key. It needs mu.
func (c *Cipher) getTargetKey() Key {
	for _, key := range c.stagedKeys {
		if key.id == c.rotation.KeyID || c.rotation.KeyID == "" && slices.Contains(c.readKeys, key) {
			return key
		}
	}
	return c.keys[0]
}

func (c *Cipher) findKey(id string) (Key, bool) {
	if index := slices.IndexFunc(c.keys, func(key Key) bool { return key.id == id }); index >= 0 {
		return c.keys[index], true
	}
	return Key{}, false
}

// getWriteKey follows another replica's rotation, so that the previous key is not used again.
func (c *Cipher) getWriteKey() Key {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key, found := c.findKey(c.rotation.KeyID); found {
		return key
	}
	return c.getTargetKey()
}

// Encrypt returns records as they are stored. It does not modify its argument.
func (c *Cipher) Encrypt(records []backend.Record) (_ []backend.Record, err error) {
	key := c.getWriteKey()
	if key == None() {
		return records, nil
	}
	encrypted := slices.Clone(records)
	for i, r := range records {
		if encrypted[i].Value, err = encryptValue(key, r); err != nil {
			return nil, err
		}
	}
	return encrypted, nil
}

// Decrypt returns stored records as the store decodes them. It does not modify its argument.
func (c *Cipher) Decrypt(records []backend.Record) ([]backend.Record, error) {
	decrypted := make([]backend.Record, 0, len(records))
	err := backend.NewSource(records)(c.decryptInto(func(r backend.Record) error {
		decrypted = append(decrypted, r)
		return nil
	}))
	return decrypted, err
}

// decryptInto returns a function that decrypts a record and passes it to each. It consumes the
// rotation record.
func (c *Cipher) decryptInto(each func(backend.Record) error) func(backend.Record) error {
	return func(r backend.Record) (err error) {
		if r.Kind == kindRotation {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.rotation, err = decodeRotation(r)
			return err
		}
		if isEncryptable(r) {
			var key Key
			if r.Value, key, err = c.decryptValue(r); err != nil {
				return err
			}
			c.mu.Lock()
			if !slices.Contains(c.readKeys, key) {
				c.readKeys = append(c.readKeys, key)
			}
			c.mu.Unlock()
		}
		return each(r)
	}
}

func isEncryptable(r backend.Record) bool {
	return r.Value != nil && r.Kind != kindLease && r.Kind != kindRotation
}

func encryptValue(key Key, r backend.Record) ([]byte, error) {
	if key == None() || !isEncryptable(r) {
		return r.Value, nil
	}
	stored := envelope{KeyID: key.id}
	if r.Kind == kindModel {
		if err := jsonparse.Unmarshal(r.Value, &stored.Model); err != nil {
			return nil, err
		}
	}
	salt := make([]byte, saltSize)
	rand.Read(salt)
	aead, err := newAEAD(key, salt)
	if err != nil {
		return nil, err
	}
	stored.Ciphertext = aead.Seal(salt, nil, r.Value, getAdditionalData(r))
	return json.Marshal(stored)
}

func (c *Cipher) decryptValue(r backend.Record) (_ []byte, _ Key, err error) {
	if !bytes.HasPrefix(r.Value, []byte(envelopePrefix)) {
		return r.Value, None(), nil
	}
	var stored envelope
	if err := jsonparse.Unmarshal(r.Value, &stored); err != nil || len(stored.Ciphertext) < saltSize || stored.KeyID == noneID {
		return nil, Key{}, newCorruptError(r, errors.New("its ciphertext is malformed"))
	}
	key, found := c.findKey(stored.KeyID)
	switch {
	case !found && slices.Equal(c.keys, []Key{None()}):
		return nil, Key{}, invalid.Errorf("%w with key %.16q, and no key was given", ErrKeyRequired, stored.KeyID)
	case !found:
		return nil, Key{}, invalid.Errorf("%w with key %.16q, which is not among the given keys %q", ErrKeyRequired, stored.KeyID, c.keys)
	}
	aead, err := newAEAD(key, stored.Ciphertext[:saltSize])
	if err != nil {
		return nil, Key{}, err
	}
	value, err := aead.Open([]byte{}, nil, stored.Ciphertext[saltSize:], getAdditionalData(r))
	if err != nil {
		return nil, Key{}, newCorruptError(r, err)
	}
	return value, key, nil
}

// newAEAD derives a key for one value, because GCM with random nonces allows only 2^32 messages
// for each key, and every report of every model is a message.
func newAEAD(key Key, salt []byte) (cipher.AEAD, error) {
	derived, err := hkdf.Expand(sha256.New, []byte(key.material.Reveal()), "chandler record "+string(salt), KeySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// getAdditionalData binds a ciphertext to its record. A kind has no slash.
func getAdditionalData(r backend.Record) []byte { return fmt.Appendf(nil, "%s/%s", r.Kind, r.ID) }

func newCorruptError(r backend.Record, cause error) error {
	return invalid.Errorf("corrupt %s record %q: %w", r.Kind, r.ID, cause)
}
