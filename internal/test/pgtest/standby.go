package pgtest

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// standbyName is the application_name of every standby.
const standbyName = "standby"

// StartStandby starts a streaming standby of s, with the same settings and password.
func (s *Server) StartStandby() (*Server, error) {
	standby, err := newServer(s.Password, s.settings)
	if err != nil {
		return nil, err
	}
	if err := standby.Follow(s); err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	return standby, nil
}

// Follow replaces the server's data with a copy of primary's, and restarts it as a streaming
// standby at the same address.
func (s *Server) Follow(primary *Server) error {
	s.Crash()
	if err := os.RemoveAll(filepath.Join(s.dir, "data")); err != nil {
		return err
	}
	source := primary.adminURL() + "&application_name=" + standbyName
	if err := s.runProgram("pg_basebackup", "-D", "data", "-d", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"); err != nil {
		return err
	}
	if err := s.Resume(); err != nil {
		return err
	}
	return primary.waitUntil("SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming' AND flush_lsn IS NOT NULL")
}

// RequireStandby makes each commit wait for a standby. Standbys that start later inherit the setting.
func (s *Server) RequireStandby() error { return s.Set("synchronous_standby_names", standbyName) }

// Set changes a setting with ALTER SYSTEM, and waits until the server has reloaded it.
func (s *Server) Set(name, value string) error {
	// Neither statement writes to the log, so neither waits for a standby.
	for _, sql := range []string{fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value), "SELECT pg_reload_conf()"} {
		if _, err := Query(s.adminURL(), sql); err != nil {
			return err
		}
	}
	return s.waitUntil(fmt.Sprintf("SELECT current_setting('%s') = '%s'", name, value))
}

// WaitForReplay waits until the standby s has applied all that primary has flushed.
func (s *Server) WaitForReplay(primary *Server) error {
	position, err := Query(primary.adminURL(), "SELECT pg_current_wal_flush_lsn()")
	if err != nil {
		return err
	}
	return s.waitUntil(fmt.Sprintf("SELECT pg_last_wal_replay_lsn() >= '%s'", position))
}

// Promote makes a standby a primary.
func (s *Server) Promote() error {
	if _, err := Query(s.adminURL(), "SELECT pg_promote(false)"); err != nil {
		return err
	}
	return s.waitUntil("SELECT NOT pg_is_in_recovery()")
}

// Demote restarts a primary as a standby that receives nothing, and so lags for ever.
func (s *Server) Demote() error {
	s.Stop()
	if err := writeFile(filepath.Join(s.dir, "data", "standby.signal"), ""); err != nil {
		return err
	}
	return s.Resume()
}

func (s *Server) waitUntil(condition string) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if value, err := Query(s.adminURL(), condition); err != nil || value == "t" {
			return err
		}
	}
	return fmt.Errorf("timed out waiting until %s", condition)
}

// Locate returns the URL of the same database on this server.
func (s *Server) Locate(database string) string {
	return edit(database, func(u *url.URL) { u.Host = s.address })
}

// JoinHosts returns the first URL with the hosts of all of them.
func JoinHosts(databases ...string) string {
	hosts := make([]string, len(databases))
	for i, database := range databases {
		edit(database, func(u *url.URL) { hosts[i] = u.Host })
	}
	return strings.Replace(databases[0], hosts[0], strings.Join(hosts, ","), 1)
}
