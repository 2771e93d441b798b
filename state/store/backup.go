package store

import (
	"context"
	"fmt"
	"io"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/backupfile"
)

// Backup writes the whole model, as it was at one moment during the call, while the
// store goes on working. It has every write that was acknowledged before the call. Its
// records are encrypted as the store's are, so without [Config.Keys] it has the secrets in the
// clear. It does not have what is on the units' storage.
// [Restore], boltstore.Restore and pgstore.Restore each read a backup of any store. If
// Backup fails, they refuse what it has written.
func (s *Store) Backup(ctx context.Context, w io.Writer) error {
	records, err := s.exportRecords(ctx)
	if err == nil {
		err = backupfile.Write(ctx, w, s.model, records)
	}
	if err != nil {
		return fmt.Errorf("backing up model %q: %w", s.model.Name, err)
	}
	return nil
}

// exportRecords returns the records of a backup, as they are stored.
func (s *Store) exportRecords(ctx context.Context) ([]backend.Record, error) {
	records, err := s.session.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return s.cipher.Encrypt(records)
}

// Restore returns a store in memory that holds what [Store.Backup] wrote, with every
// report stale, as after a restart, and with a new [Store.StateIdentity]. The fields of
// Config.Model that are set must match.
//
// The error is NotSupported for a newer format, and NotValid for input that is
// truncated, damaged or no backup. It is [ErrKeyRequired] if Config.Keys lacks the backup's key.
func Restore(r io.Reader, config Config) (*Store, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	var s *Store
	m, records, err := backupfile.Read(r)
	if err == nil {
		s, err = open(context.Background(), config, func(s *Store) (bool, error) {
			decrypted, err := s.cipher.Decrypt(records)
			if err != nil {
				return false, err
			}
			return false, s.session.Load(backend.NewSource(decrypted))
		})
	}
	if err == nil && s.model != m {
		err = backupfile.NewDamageError("its header names another model than its records")
	}
	if err == nil {
		err = s.RenewStateIdentity(context.Background())
	}
	if err != nil {
		return nil, fmt.Errorf("backup: %w", err)
	}
	return s, nil
}

// readBackup is for packages boltstore and pgstore. It returns the records of the store that
// [Restore] returns, encrypted with the first of config.Keys, or else the error of Restore.
func readBackup(r io.Reader, config Config) (state.Model, []backend.Record, error) {
	s, err := Restore(r, config)
	if err != nil {
		return state.Model{}, nil, err
	}
	records, err := s.exportRecords(context.Background())
	return s.model, records, err
}
