package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
)

type (
	// Name is what is wanted, and Address what it got.
	Name    string
	Address = netip.Addr
)

// zone is the cloud. It knows each entry by its record's UID.
type zone interface {
	Upsert(context.Context, state.UID, Name) (Address, error)
	Delete(context.Context, state.UID) (gone bool, _ error)
}

// hostsDir is a zone with a file for each entry, and addresses on loopback.
type hostsDir string

var hostname = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

func (d hostsDir) Upsert(_ context.Context, uid state.UID, name Name) (Address, error) {
	if !hostname.MatchString(string(name)) {
		return Address{}, errors.NotValidf("DNS name %q", name)
	}
	sum := sha256.Sum256([]byte(uid))
	address := netip.AddrFrom4([4]byte{127, sum[0], sum[1], sum[2]})
	path, line := filepath.Join(string(d), string(uid)), fmt.Sprintln(address, name)
	if have, _ := os.ReadFile(path); string(have) == line {
		return address, nil
	}
	return address, os.WriteFile(path, []byte(line), 0o644)
}

func (d hostsDir) Delete(_ context.Context, uid state.UID) (gone bool, _ error) {
	if err := os.Remove(filepath.Join(string(d), string(uid))); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, nil
}

// SettleTime is zero, since a write to a file cannot land after it has returned.
func (hostsDir) SettleTime() time.Duration { return 0 }
