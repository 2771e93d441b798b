package pgtest

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
)

// Round robin gives each transaction another backend, which exposes any session state.
const bouncerConfig = `[databases]
* = host=%[1]s port=%[2]s
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
server_idle_timeout = 2
server_login_retry = 1
admin_users = %[4]s
`

// Pooled returns a URL for the same database behind PgBouncer in transaction mode,
// which the first call starts. It fails with [ErrNotInstalled] if there is none.
func (s *Server) Pooled(database string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bouncer == nil {
		if err := s.startBouncer(); err != nil {
			return "", err
		}
	}
	return edit(database, func(u *url.URL) { u.Host = s.bouncerAddress }), nil
}

// CommandPooler runs a command such as PAUSE on the PgBouncer that [Server.Pooled] started.
func (s *Server) CommandPooler(command string) error {
	s.mu.Lock()
	console := s.url(Role, s.bouncerAddress, "pgbouncer")
	s.mu.Unlock()
	_, err := Query(console, command)
	return err
}

func (s *Server) startBouncer() (err error) {
	if s.bouncerAddress, err = s.reserveAddress(); err != nil {
		return err
	}
	if err := errors.Join(
		writeFile(filepath.Join(s.dir, "users.txt"), fmt.Sprintf("%q %q\n", Role, s.Password)),
		writeFile(filepath.Join(s.dir, "pgbouncer.ini"), fmt.Sprintf(bouncerConfig, loopback, port(s.address), port(s.bouncerAddress), Role)),
	); err != nil {
		return err
	}
	s.bouncer, err = startProcess(s.dir, s.url(Role, s.bouncerAddress, "postgres"), "pgbouncer", "pgbouncer.ini")
	return err
}
