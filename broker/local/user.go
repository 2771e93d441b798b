//go:build linux || darwin

package local

import (
	"cmp"
	stderrors "errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/access"
	"github.com/chandler-go/chandler/state"
)

// canChangeUser reports whether this host can run a unit as any user.
func canChangeUser() bool { return access.CanGive && os.Geteuid() == 0 }

func checkUser(requested *state.User) error {
	if requested == nil || canChangeUser() {
		return nil
	}
	if host := access.Host(); requested.UID == host.UID && (requested.PrimaryGroup || requested.GID == host.GID) {
		return nil
	}
	return kindErrorf(errors.NotSupported, "user %s: the host runs as %s, and must be root on Linux to run a unit as another; run it so, or remove the user",
		requested, access.Host())
}

// account is the identity with which a unit's commands run.
type account struct {
	// user is nil for units that run just as the host does.
	user       *access.User
	name, home string
}

// lookUpAccount reads the account of a spec's user, which may be nil. A user that has no
// account has its number for a name, and / for a home.
func lookUpAccount(requested *state.User) (account, error) {
	if requested == nil || !canChangeUser() {
		return account{}, nil
	}
	uid := strconv.FormatUint(uint64(requested.UID), 10)
	result := account{user: &access.User{UID: requested.UID, GID: requested.GID}, name: uid, home: "/"}
	entry, err := user.LookupId(uid)
	if err == nil {
		result.name, result.home = entry.Username, cmp.Or(entry.HomeDir, result.home)
	}
	// A machine with no /etc/passwd has no accounts.
	if _, isUnknown := stderrors.AsType[user.UnknownUserIdError](err); isUnknown || errors.Is(err, fs.ErrNotExist) || !requested.PrimaryGroup {
		return result, nil
	}
	var gid uint64
	if err == nil {
		gid, err = strconv.ParseUint(entry.Gid, 10, 32)
	}
	if err != nil {
		return account{}, fmt.Errorf("user %s: looking up its primary group: %w", uid, err)
	}
	result.user.GID = uint32(gid)
	return result, nil
}

// overrideEnv returns the host's variables, with the account's own in place of those that
// describe the host's user.
func (a account) overrideEnv(inherited []string) []string {
	if a.user == nil || a.user.UID == access.Host().UID {
		return inherited
	}
	env := slices.DeleteFunc(slices.Clone(inherited), func(variable string) bool { return strings.HasPrefix(variable, "TMPDIR=") })
	return append(env, "HOME="+a.home, "USER="+a.name, "LOGNAME="+a.name)
}

// revokeStaleAccess closes DataDir and Dir to the users of an earlier broker's units.
func (b *Broker) revokeStaleAccess() {
	config := &b.config
	if !canChangeUser() {
		return
	}
	err := cmp.Or(access.RevokeStale(config.DataDir, config.DataDir), access.RevokeStale(config.DataDir, config.Dir), access.RevokeStale(config.Dir, config.Dir))
	if err != nil {
		config.Logger.Warn("cannot close the data directory to other users", "error", err)
	}
}

// revokeAccess undoes grantAccess.
func (u *unit) revokeAccess() {
	if err := u.grant.Revoke(); err != nil {
		u.broker.config.Logger.Warn("cannot close the data directory to a unit's user", "unit", u.name, "error", err)
	}
}

// grantAccess lets the unit's user through to Dir, its files and its storage, or names the
// directory that is in the way and is not the host's to open.
func (u *unit) grantAccess(other *access.User, mounts []state.Mount) error {
	config := &u.broker.config
	if other == nil || other.UID == 0 {
		return nil
	}
	u.grant.User = *other
	open := func(top, dir string) error {
		if err := u.grant.Allow(top, dir); err != nil {
			return err
		}
		return other.Reach(dir)
	}
	// A host may keep programs for its units in Dir. If one is out of reach, its start says so.
	if err := cmp.Or(u.grant.Allow(config.DataDir, config.Dir), u.grant.Allow(config.Dir, config.Dir)); err != nil {
		return err
	}
	if root := u.broker.filesRoot(); u.template.spec.HasFiles() {
		if err := cmp.Or(os.MkdirAll(root, 0o700), open(config.Dir, root)); err != nil {
			return fmt.Errorf("its files in %s: %w", root, err)
		}
	}
	for _, m := range mounts {
		data, err := filepath.EvalSymlinks(m.Attachment.Path)
		if err == nil {
			err = cmp.Or(open(config.DataDir, filepath.Dir(m.Attachment.Path)), open(config.DataDir, filepath.Dir(data)))
		}
		if err != nil {
			return fmt.Errorf("storage %q at %s: %w", m.Storage, m.Attachment.Path, err)
		}
	}
	return nil
}

// claimStorage makes the unit's user the owner of its storage, and keeps other users out.
func (a *attempt) claimStorage(mounts []state.Mount) error {
	if !canChangeUser() {
		return nil
	}
	for _, m := range mounts {
		if err := a.claim(m); err != nil {
			return fmt.Errorf("storage %q: %w", m.Storage, err)
		}
	}
	return nil
}

func (a *attempt) claim(m state.Mount) error {
	path, err := filepath.EvalSymlinks(m.Attachment.Path)
	if err == nil && access.Inside(a.unit.broker.config.DataDir, path) {
		err = access.Guard(path)
	}
	if err != nil {
		return err
	}
	begin := func() { a.announce(fmt.Sprintf("changing the owner of storage %q", m.Storage)) }
	other := a.command.User
	if other == nil {
		return access.TakeBack(a.unit.ctx, path, begin)
	}
	if err := access.Give(a.unit.ctx, path, *other, begin); err != nil {
		return fmt.Errorf("giving it to user %s: %w", other, err)
	}
	return other.Reach(path)
}
