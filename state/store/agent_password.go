package store

import (
	"cmp"
	"context"
	"crypto/hmac"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// SetAgentPassword replaces the password of an agent of package remote, or revokes it if password
// is empty. It works while the model is being removed, which its agents must finish. The store
// keeps a hash that is not stretched, so the password must be random.
func (s *Store) SetAgentPassword(ctx context.Context, agent string, password state.Secret) error {
	if err := validateAgentName(agent); err != nil {
		return err
	}
	return s.session.Write(ctx, func() error {
		var row *rules.AgentPassword
		if !password.IsZero() {
			row = &rules.AgentPassword{Hash: hashPassword(getTables(s).Roots.GetRoot(), password)}
		}
		getTables(s).Agents.Passwords.Put(agent, row)
		return nil
	})
}

// CheckAgentPassword reports whether password is the agent's, and compares in constant time. A shared
// store asks its database first, and fails with [ErrRolledBack] while a rollback is pending.
func (s *Store) CheckAgentPassword(ctx context.Context, agent string, password state.Secret) (isAccepted bool, err error) {
	var rollback error
	err = s.session.ReadLatest(ctx, func() {
		hash, row := hashPassword(getTables(s).Roots.GetRoot(), password), getTables(s).Agents.Passwords.Get(agent)
		rollback = s.session.CheckRollback()
		isAccepted = rollback == nil && row != nil && hmac.Equal(hash, row.Hash)
	})
	return isAccepted, cmp.Or(err, rollback)
}
