package encryption

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/jsonparse"
)

const rotationID = "key"

// rotation is the record of the last change of key. A model whose key never changed has none.
type rotation struct {
	KeyID string `json:"key"`
	// PendingErasure is set until the backend has erased the previous versions of the records,
	// so that the next Open resumes after a crash. It is random, to identify this rotation.
	PendingErasure string `json:"pendingErasure,omitempty"`
}

func decodeRotation(r backend.Record) (decoded rotation, _ error) {
	if r.Value != nil {
		if err := jsonparse.Unmarshal(r.Value, &decoded); err != nil {
			return rotation{}, newCorruptError(r, err)
		}
	}
	return decoded, nil
}

func findRotation(stored []backend.Record) (rotation, error) {
	for _, r := range stored {
		if r.Kind == kindRotation {
			return decodeRotation(r)
		}
	}
	return rotation{}, nil
}

func (r rotation) encode() backend.Record {
	value, _ := json.Marshal(r) // It has only strings.
	return backend.Record{Kind: kindRotation, ID: rotationID, Value: value}
}

// editFunc receives all stored records, and returns those to commit.
type editFunc func(stored []backend.Record) ([]backend.Record, error)

// NeedsRotation reports whether the records that were read are not all under the target key, or
// their previous versions may remain.
func (c *Cipher) NeedsRotation() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := c.getTargetKey()
	return slices.ContainsFunc(c.readKeys, func(key Key) bool { return key != target }) ||
		c.rotation.PendingErasure != "" || c.rotation.KeyID != "" && c.rotation.KeyID != target.id
}

// rotate encrypts every record with the target key in one commit, and then erases the previous
// versions. transact runs an edit atomically. eraser is nil if the backend keeps no versions.
func (c *Cipher) rotate(ctx context.Context, transact func(editFunc) error, eraser backend.Eraser) error {
	c.mu.Lock()
	target := c.getTargetKey()
	c.mu.Unlock()
	next := rotation{KeyID: target.id}
	if eraser != nil && target != None() {
		if err := eraser.CheckErase(ctx); err != nil {
			return fmt.Errorf("cannot encrypt the model with key %q: %w", target, err)
		}
		next.PendingErasure = rand.Text()
	}
	if err := transact(func(stored []backend.Record) ([]backend.Record, error) { return c.reencrypt(stored, target, next) }); err != nil {
		return fmt.Errorf("encrypting the model with key %q: %w", target, err)
	}
	c.mu.Lock()
	c.rotation = next
	c.mu.Unlock()
	if next.PendingErasure == "" {
		return nil
	}
	err := eraser.Erase(ctx)
	if err == nil {
		err = transact(func(stored []backend.Record) ([]backend.Record, error) {
			if current, err := findRotation(stored); err != nil || current != next {
				return nil, err // The replica that rotated since then erases again.
			}
			return []backend.Record{rotation{KeyID: next.KeyID}.encode()}, nil
		})
	}
	if err != nil {
		return fmt.Errorf("the model is now encrypted with key %q, but its previous records are not erased; open it again to retry: %w", target, err)
	}
	return nil
}

// reencrypt returns the records that are not under target, and next.
func (c *Cipher) reencrypt(stored []backend.Record, target Key, next rotation) (changes []backend.Record, err error) {
	if len(stored) == 0 {
		return nil, nil // Another replica has dropped the model.
	}
	if current, err := findRotation(stored); err != nil {
		return nil, err
	} else if current.KeyID != target.id && slices.ContainsFunc(c.stagedKeys, func(key Key) bool { return key.id == current.KeyID }) {
		return nil, fmt.Errorf("another replica has just changed it to the staged key %q; open it again", current.KeyID)
	}
	for _, r := range stored {
		if !isEncryptable(r) {
			continue
		}
		var key Key
		if r.Value, key, err = c.decryptValue(r); err != nil {
			return nil, err
		}
		if key != target {
			if r.Value, err = encryptValue(target, r); err != nil {
				return nil, err
			}
			changes = append(changes, r)
		}
	}
	return append(changes, next.encode()), nil
}
