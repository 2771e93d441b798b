// Package pgtest runs PostgreSQL servers of its own for tests and benchmarks, with standbys,
// and puts PgBouncer or a faulty network in front of them. Everything listens on loopback
// alone. $CHANDLER_POSTGRES_BIN names the directory of another version's programs.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// Role owns the databases, and is no superuser.
	Role      = "chandler"
	superuser = "admin"
)

// Server is a running PostgreSQL. Its methods may be called at once.
type Server struct {
	// Password is that of [Role].
	Password string

	dir, address string
	settings     []string
	databases    atomic.Int64

	mu                sync.Mutex
	postgres, bouncer *process
	bouncerAddress    string
	// releasePorts end the reservations of address and bouncerAddress.
	releasePorts []func() error
}

// Start makes a server in a temporary directory. Settings are such as "fsync=off".
// It fails with [ErrNotInstalled] if the programs are missing.
func Start(settings ...string) (*Server, error) {
	s, err := newServer(rand.Text(), settings)
	if err != nil {
		return nil, err
	}
	if err := s.create(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// newServer returns a server that has a directory and an address, and no data yet.
func newServer(password string, settings []string) (*Server, error) {
	dir, err := os.MkdirTemp("", "pgtest")
	if err != nil {
		return nil, err
	}
	s := &Server{Password: password, dir: dir, settings: settings}
	s.address, err = s.reserveAddress()
	if err := errors.Join(err, handOver(dir)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// reserveAddress returns an address that stays reserved until Close, so that no other socket
// takes it while the server is down. It needs mu, once s is shared.
func (s *Server) reserveAddress() (string, error) {
	address, release, err := reservePort()
	if err == nil {
		s.releasePorts = append(s.releasePorts, release)
	}
	return address, err
}

func (s *Server) runProgram(program string, args ...string) error {
	cmd, err := command(s.dir, program, args...)
	if err != nil {
		return err
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}

func (s *Server) create() (err error) {
	passwordFile := filepath.Join(s.dir, "password")
	if err := writeFile(passwordFile, s.Password); err != nil {
		return err
	}
	if err := s.runProgram("initdb", "-D", "data", "-U", superuser, "--pwfile", passwordFile,
		"-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"); err != nil {
		return err
	}
	if err := s.Resume(); err != nil {
		return err
	}
	_, err = Query(s.adminURL(), fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", Role, s.Password))
	return err
}

func (s *Server) url(role, address, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", role, s.Password, address, database)
}

func (s *Server) adminURL() string { return s.url(superuser, s.address, "postgres") }

// NewDatabase returns the URL of an empty database that [Role] owns.
func (s *Server) NewDatabase() (string, error) {
	name := fmt.Sprint("db", s.databases.Add(1))
	_, err := Query(s.adminURL(), fmt.Sprintf("CREATE DATABASE %s OWNER %s", name, Role))
	return s.url(Role, s.address, name), err
}

// AsSuperuser returns a URL for the same database, with every permission.
func (s *Server) AsSuperuser(database string) string {
	return edit(database, func(u *url.URL) { u.User, u.Host = url.UserPassword(superuser, s.Password), s.address })
}

// Resume starts a server that is stopped, at the same address, and waits until it answers.
func (s *Server) Resume() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postgres != nil {
		return nil
	}
	args := []string{"-D", "data", "-h", loopback, "-p", port(s.address), "-k", "", "-c", "shared_buffers=64MB"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	s.postgres, err = startProcess(s.dir, s.adminURL(), "postgres", args...)
	return err
}

// Stop ends every connection and shuts the server down cleanly.
func (s *Server) Stop() { s.end(&s.postgres, syscall.SIGINT) }

// Crash ends the server at once, so that it loses what it has not written and must recover.
func (s *Server) Crash() { s.end(&s.postgres, syscall.SIGQUIT) }

// Restart is Stop and then Resume.
func (s *Server) Restart() error {
	s.Stop()
	return s.Resume()
}

// Close ends the server and its PgBouncer, and removes their files.
func (s *Server) Close() error {
	s.end(&s.bouncer, syscall.SIGKILL)
	s.Crash()
	s.mu.Lock()
	defer s.mu.Unlock()
	err := os.RemoveAll(s.dir)
	for _, release := range s.releasePorts {
		err = errors.Join(err, release())
	}
	s.releasePorts = nil
	return err
}

func (s *Server) end(p **process, signal syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if *p != nil {
		(*p).end(signal)
		*p = nil
	}
}

// Query runs statements on a connection of their own, and returns the first value of
// the last one's result as text, or "" if it has none.
func Query(database, sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, database)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// edit changes a URL that this package has made.
func edit(database string, change func(*url.URL)) string {
	u, err := url.Parse(database)
	if err != nil {
		panic("pgtest: not the URL of a database")
	}
	change(u)
	return u.String()
}
