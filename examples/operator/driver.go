package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// Account is the spec. Without a Password, the driver generates one.
type Account struct {
	Username string       `json:"username"`
	Password state.Secret `json:"password"`
}

// Login is the status. Its Password goes to the Account's Secret.
type Login struct {
	File     string       `json:"file,omitempty"`
	Password state.Secret `json:"password"`
}

// accountFiles is the driver. Its cloud is a directory, with a file named after each UID.
type accountFiles string

func (d accountFiles) Ensure(_ context.Context, p *provision.Pass[Account, Login]) error {
	password := cmp.Or(p.Spec.Password, p.Observed.Password, state.NewSecret(rand.Text()))
	p.Observed = Login{File: d.getPath(p.Ref), Password: password}
	return writeIfChanged(p.Observed.File, fmt.Sprintf("%s:%s\n", p.Spec.Username, password.Reveal()))
}

func (d accountFiles) Delete(_ context.Context, p *provision.Pass[Account, Login]) (gone bool, _ error) {
	if err := os.Remove(d.getPath(p.Ref)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, nil
}

// SettleTime is zero, since a write to a file cannot take effect after it has returned.
func (accountFiles) SettleTime() time.Duration { return 0 }

func (d accountFiles) getPath(ref state.Ref) string { return filepath.Join(string(d), string(ref.UID)) }

func writeIfChanged(path, content string) error {
	if existing, err := os.ReadFile(path); err == nil && string(existing) == content {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}
