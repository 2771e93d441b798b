package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
)

// connect tries each host until one is a writable primary. It starts at the host that last
// worked, so that a dead host costs one timeout and not one for each reconnection.
func (l *link) connect(ctx context.Context) error {
	l.monitor.startWaiting()
	hosts, err := l.url.resolveHosts()
	if err != nil {
		// The URL was valid at Open, so a file is being replaced. NotValid would end Lead.
		return errors.New(err.Error())
	}
	var failures []error
	firstIndex := l.hostIndex.Load()
	for offset := range hosts {
		index := (firstIndex + int64(offset)) % int64(len(hosts))
		l.connectedIndex = index
		err := l.connectHost(ctx, hosts[index])
		if err == nil {
			l.hostIndex.Store(index)
			return nil
		}
		if failures = append(failures, err); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

// connectHost tries each of the host's addresses.
func (l *link) connectHost(ctx context.Context, host hostConfig) error {
	host.ConnectTimeout = cmp.Or(host.ConnectTimeout, l.silenceTimeout)
	addresses, err := l.prepareHost(ctx, host)
	if err != nil {
		return err
	}
	var failures []error
	for _, address := range addresses {
		err := l.connectAddress(ctx, host.Copy(), address)
		if err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// prepareHost sets the host's credentials, and returns its addresses.
func (l *link) prepareHost(ctx context.Context, host hostConfig) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, host.ConnectTimeout)
	defer cancel()
	if l.config.Credentials != nil {
		credentials, err := l.config.Credentials(ctx, Endpoint{Host: host.Host, Port: host.Port, Database: host.Database, User: host.User})
		if err != nil {
			// The error's kind is dropped, because the store would take it for the database's.
			return nil, fmt.Errorf("getting the credentials for %s: %s", host.Host, err.Error())
		}
		host.User, host.Password = cmp.Or(credentials.User, host.User), credentials.Password.Reveal()
	}
	if host.hostaddr != "" || isSocketDirectory(host.Host) {
		return []string{cmp.Or(host.hostaddr, host.Host)}, nil
	}
	return host.LookupFunc(ctx, host.Host)
}

func (l *link) connectAddress(ctx context.Context, config *pgconn.Config, address string) error {
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	var lastSocket *socket
	dial := config.DialFunc
	config.DialFunc = func(dialCtx context.Context, network, address string) (net.Conn, error) {
		// The driver also dials later, to cancel the statement of a broken connection. That
		// would outlast Close, and could interrupt a commit's wait for a standby.
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		conn, err := dial(dialCtx, network, address)
		if err != nil {
			return nil, err
		}
		lastSocket = &socket{Conn: conn, monitor: &l.monitor}
		return lastSocket, nil
	}
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
	config.ValidateConnect = nil // Whatever target_session_attrs says, send requires a writable primary.
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			l.lastWarning = notice.Message
		}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	l.conn, l.socket = conn, lastSocket
	if err := l.send(ctx); err != nil {
		l.drop()
		_, location := pgconn.NetworkAddress(address, config.Port)
		return fmt.Errorf("%s: %w", location, err)
	}
	return nil
}
