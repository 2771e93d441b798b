package main

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// Account is the spec of a PostgreSQL role or a Redis user.
type Account struct{ Rotation int }

// Login is what is observed of an [Account].
type Login struct {
	User     string
	Password state.Secret
	// Rotation is that of the spec which the password was generated for.
	Rotation int
}

// accountState is what a server has under the name of a Login.
type accountState struct {
	exists bool
	// tag is the UID of the record that made the account, if any did.
	tag state.UID
	// acceptsLogin says that the account is enabled, with that password and no other.
	acceptsLogin bool
}

// accountServer is PostgreSQL or Redis.
type accountServer interface {
	readAccount(ctx context.Context, login Login, tag state.UID) (accountState, error)
	// writeAccount creates or replaces an account with its tag, atomically.
	writeAccount(ctx context.Context, login Login, tag state.UID) error
	deleteAccount(ctx context.Context, user string) error
}

// formatObjectName keeps tenants away from the servers' own names, such as postgres and default.
func formatObjectName(ref state.Ref) string { return "tenant_" + ref.Name }

type accountDriver struct{ server accountServer }

func (d accountDriver) Ensure(ctx context.Context, p *provision.Pass[Account, Login]) error {
	if p.Observed.Password.IsZero() || p.Observed.Rotation != p.Spec.Rotation {
		// The record has each password before the server does, so that a crash loses none.
		p.Observed = Login{formatObjectName(p.Ref), state.NewSecret(rand.Text()), p.Spec.Rotation}
		if err := p.Save(ctx); err != nil {
			return err
		}
	}
	account, err := d.server.readAccount(ctx, p.Observed, p.Ref.UID)
	switch {
	case err != nil:
		return err
	case account.exists && account.tag != p.Ref.UID:
		return errors.AlreadyExistsf("account %q, which is not this tenant's,", p.Observed.User)
	case account.acceptsLogin:
		return nil
	}
	return d.server.writeAccount(ctx, p.Observed, p.Ref.UID)
}

func (d accountDriver) DryRun(ctx context.Context, record state.Record[Account, Login]) ([]string, error) {
	login := record.Report.Observed
	account, err := d.server.readAccount(ctx, login, record.Ref.UID)
	if err != nil || account.acceptsLogin && login.Rotation == record.Spec.Rotation {
		return nil, err
	}
	return []string{"set the password of " + formatObjectName(record.Ref)}, nil
}

func (d accountDriver) Delete(ctx context.Context, p *provision.Pass[Account, Login]) (gone bool, _ error) {
	user := formatObjectName(p.Ref)
	account, err := d.server.readAccount(ctx, Login{User: user}, p.Ref.UID)
	if err == nil && account.tag == p.Ref.UID {
		err = d.server.deleteAccount(ctx, user)
	}
	return err == nil, err
}

// SettleTime is longer than either server keeps a call whose client has gone.
func (accountDriver) SettleTime() time.Duration { return settleTime }
