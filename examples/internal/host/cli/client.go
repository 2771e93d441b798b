package cli

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state"
)

// callHostWithTimeout is callHost for a command that the host answers as soon as it can, or after request.Wait.
func (p Program) callHostWithTimeout(ctx context.Context, o options, route login.Route, request login.Request) error {
	limit := max(request.Wait, request.Wait+host.CommandTimeout) // The sum may overflow.
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %v", limit))
	defer cancel()
	return p.callHost(ctx, o, route, request)
}

// callHost runs a command on a host, and prints its output.
func (p Program) callHost(ctx context.Context, o options, route login.Route, request login.Request) error {
	dir, err := p.newDirectoryConfig(o).FindPath()
	if err != nil {
		return err
	}
	c, err := datadir.WaitForContact(ctx, dir)
	if err != nil {
		return err
	}
	if c.IsFromOtherDirectory(dir) {
		return fmt.Errorf("%s is a copy of %s, and no host has run on it yet", dir, c.Dir)
	}
	// A signal must end the command even while nobody reads its output.
	done := make(chan error, 1)
	go func() {
		done <- login.Client{CACert: c.CACert, Password: state.NewSecret(c.Token)}.Command(ctx, c.Address.String(), route, request, os.Stdout)
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err = <-done:
	}
	switch {
	case err == nil, errors.HasType[login.Failure](err), errors.Is(err, login.ErrCutShort):
		return err
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.WithType(fmt.Errorf("the host of %s is not running", dir), datadir.ErrNotRunning)
	}
	// Another program has the port, or a host that has yet to write its token.
	return errors.WithType(fmt.Errorf("calling the host of %s, which must be running: %w", dir, err), datadir.ErrNotRunning)
}
