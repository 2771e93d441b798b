package datadir

import (
	"context"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/store"
)

// AcceptRollbackCommand is the name of the command that calls [Config.AcceptRollback].
const AcceptRollbackCommand = "accept-rollback"

// AcceptRollback accepts a rollback of the database, and returns the text to print.
// It uses the database that -state names, or else the running replica.
func (c Config) AcceptRollback(ctx context.Context) ([]byte, error) {
	if c.DatabaseURL != "" {
		s, err := c.openExistingModel(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { _ = s.Close() }()
		return acceptRollback(ctx, s)
	}
	if c.ModelPath == "" && c.Path == "" {
		return nil, errors.New("give -model, -data or -state")
	}
	dir, err := c.FindPath()
	if err != nil {
		return nil, err
	}
	conn, err := dialHost(ctx, dir)
	if err != nil {
		return nil, fmt.Errorf("no replica is running in data directory %s: give -state", dir)
	}
	defer func() { _ = conn.Close() }()
	return postToHost(ctx, conn, AcceptRollbackCommand)
}

// acceptRollback returns the command's output.
func acceptRollback(ctx context.Context, s *store.Store) ([]byte, error) {
	pending := s.PendingRollback()
	if err := s.AcceptRollback(ctx); err != nil {
		return nil, err
	}
	if pending == nil {
		return fmt.Appendf(nil, "model %q has no pending rollback\n", s.Model().Name), nil
	}
	return fmt.Appendf(nil, "accepted the rollback of model %q: provisioning and logins resume\n", s.Model().Name), nil
}

// DescribeRollback is empty unless a rollback is pending.
func DescribeRollback(s *store.Store) string {
	if err := s.PendingRollback(); err != nil {
		return fmt.Sprintf("%v with the %s command", err, AcceptRollbackCommand)
	}
	return ""
}
