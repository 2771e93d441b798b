package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// Name is the spec of a DNS name.
type Name struct{ Target string }

// zone knows each entry by its record's UID.
type zone interface {
	writeEntry(ctx context.Context, uid state.UID, host, target string) error
	deleteEntry(ctx context.Context, uid state.UID) error
}

type nameDriver struct{ zone zone }

func (d nameDriver) Ensure(ctx context.Context, p *provision.Pass[Name, struct{}]) error {
	return d.zone.writeEntry(ctx, p.Ref.UID, p.Ref.Name, p.Spec.Target)
}

func (d nameDriver) Delete(ctx context.Context, p *provision.Pass[Name, struct{}]) (gone bool, _ error) {
	err := d.zone.deleteEntry(ctx, p.Ref.UID)
	return err == nil, err
}

// SettleTime is zero, since a write to a file cannot land after it has returned.
func (nameDriver) SettleTime() time.Duration { return 0 }

// hostsDirectory is a zone with a hosts file for each entry, as dnsmasq --hostsdir serves.
type hostsDirectory string

func (d hostsDirectory) writeEntry(_ context.Context, uid state.UID, host, target string) error {
	path, line := filepath.Join(string(d), string(uid)), target+" "+host+"\n"
	if current, _ := os.ReadFile(path); string(current) == line {
		return nil
	}
	return os.WriteFile(path, []byte(line), 0o644)
}

func (d hostsDirectory) deleteEntry(_ context.Context, uid state.UID) error {
	if err := os.Remove(filepath.Join(string(d), string(uid))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
