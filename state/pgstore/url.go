package pgstore

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/chandler-go/chandler/internal/invalid"
)

var (
	// urlPrefix matches the scheme and, as libpq delimits them, the user and password.
	urlPrefix = regexp.MustCompile(`^postgres(ql)?://([^@/]*@)?`)
	// emptyLastValue matches a key=value string whose last key would take appended text as its value.
	emptyLastValue = regexp.MustCompile(`^\s*([^=\s]+\s*=\s*('([^'\\]|\\.)*'|([^\s\\]|\\.)+)\s+)*[^=\s]+\s*=\s*$`)
	parameterName  = regexp.MustCompile(`^[\w.]+$`)
	quoteEscaper   = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
)

// connectionString is a URL, or is in libpq's key=value form. No error quotes it, since a
// malformed one can have its password anywhere.
type connectionString string

// hostConfig is the configuration of one entry in the host list.
type hostConfig struct {
	*pgconn.Config
	// hostaddr, if set, replaces the DNS lookup of Host.
	hostaddr string
}

// withParameter returns a connection string in which the parameter overrides any earlier value.
func (s connectionString) withParameter(name, value string) connectionString {
	text, separator := string(s), " "
	prefix := urlPrefix.FindString(text)
	switch {
	case prefix == "":
		if emptyLastValue.MatchString(text) {
			separator = "'' "
		}
		return connectionString(text + separator + name + "='" + quoteEscaper.Replace(value) + "'")
	case !strings.Contains(text[len(prefix):], "?"):
		separator = "?"
	case strings.HasSuffix(text, "?") || strings.HasSuffix(text, "&"):
		separator = ""
	default:
		separator = "&"
	}
	return connectionString(text + separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20"))
}

// resolveHosts reads the environment, and the service, password and certificate files. It
// parses once for each host, because the driver looks up only the first in the password file.
func (s connectionString) resolveHosts() ([]hostConfig, error) {
	// Without TLS, the driver lists each host exactly once.
	list, err := s.parseHostList()
	if err != nil {
		return nil, err
	}
	entries := append([]*pgconn.FallbackConfig{{Host: list.Host, Port: list.Port}}, list.Fallbacks...)
	hostaddrs := make([]string, len(entries))
	if value := list.RuntimeParams["hostaddr"]; value != "" {
		hostaddrs = strings.Split(value, ",")
	}
	if len(entries) == 1 && isSocketDirectory(list.Host) {
		entries = slices.Repeat(entries, len(hostaddrs))
	}
	if len(entries) != len(hostaddrs) {
		return nil, newURLError("hostaddr has %d entries, and host has %d", len(hostaddrs), len(entries))
	}
	hosts := make([]hostConfig, len(entries))
	for i, entry := range entries {
		if hosts[i], err = s.resolveHost(entry.Host, entry.Port, hostaddrs[i]); err != nil {
			return nil, err
		}
	}
	if list.RuntimeParams["load_balance_hosts"] == "random" {
		rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	}
	return hosts, nil
}

func (s connectionString) resolveHost(host string, port uint16, hostaddr string) (hostConfig, error) {
	if _, err := netip.ParseAddr(hostaddr); hostaddr != "" && err != nil {
		return hostConfig{}, newURLError("hostaddr must be a numeric IP address")
	}
	if hostaddr != "" && isSocketDirectory(host) {
		host = hostaddr
	}
	config, err := s.withParameter("host", host).withParameter("port", strconv.Itoa(int(port))).parse()
	if err != nil {
		return hostConfig{}, err
	}
	return hostConfig{config, hostaddr}, applyClientParameters(config)
}

func isSocketDirectory(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}

// parseHostList also rejects each string in which a part of the password could be taken for
// a value that error messages show.
func (s connectionString) parseHostList() (*pgconn.Config, error) {
	const (
		noDatabase = "it names no PostgreSQL database (dbname)"
		unescaped  = "@ and / in the password, and @ in host, dbname or a server setting, must be percent-encoded"
	)
	prefix := urlPrefix.FindString(string(s))
	location, _, _ := strings.Cut(string(s)[len(prefix):], "?")
	switch {
	case strings.TrimSpace(string(s)) == "":
		return nil, newURLError("it is empty")
	case prefix == "" && !strings.Contains(string(s), "="):
		return nil, newURLError(noDatabase)
	case prefix != "" && strings.Contains(location, "@"):
		return nil, newURLError(unescaped)
	}
	config, err := s.withParameter("sslmode", "disable").parse()
	switch {
	case err != nil:
		return nil, err
	case config.Database == "":
		return nil, newURLError(noDatabase)
	case strings.Contains(config.Host+config.User+config.Database, "password="):
		return nil, newURLError("the key before password has no value")
	case strings.HasPrefix(config.Host, "@"):
		return nil, newURLError("host names an abstract socket, which is not supported")
	}
	for _, name := range slices.Sorted(maps.Keys(config.RuntimeParams)) {
		if !parameterName.MatchString(name) {
			return nil, newURLError("a parameter's name is malformed")
		}
		isFreeText := name == "options" || strings.HasSuffix(name, "application_name")
		if prefix != "" && !isFreeText && strings.Contains(config.RuntimeParams[name], "@") && strings.Contains(string(s)[len(prefix):], "@") {
			return nil, newURLError(unescaped)
		}
	}
	return config, nil
}

// parse returns an error with the driver's own words, without the text that the driver quotes.
func (s connectionString) parse() (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig(string(s))
	if err == nil {
		return config, nil
	}
	cause := "it cannot be parsed"
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		failure.ConnString = ""
		cause = strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
	}
	if end := strings.IndexAny(cause, "(:`\""); end >= 0 {
		cause = strings.TrimSpace(cause[:end])
	}
	if cause == "failed to configure TLS" {
		cause = s.describeTLSDefect()
	}
	return nil, newURLError("%s", cause)
}

// describeTLSDefect names the parameter at fault, which the driver's error does not.
func (s connectionString) describeTLSDefect() string {
	for _, candidate := range []struct {
		without connectionString
		defect  string
	}{
		{s.withParameter("sslrootcert", ""), "sslrootcert does not name a readable file of PEM certificates"},
		{s.withParameter("sslcert", "").withParameter("sslkey", ""), "sslcert, sslkey and sslpassword do not give a readable certificate and its key"},
		{s.withParameter("sslmode", ""), "sslmode is invalid"},
	} {
		if _, err := pgconn.ParseConfig(string(candidate.without)); err == nil {
			return candidate.defect
		}
	}
	return "more than one of sslmode, sslrootcert, sslcert and sslkey is invalid"
}

func newURLError(format string, args ...any) error {
	return invalid.Errorf("bad database URL: %s; the form is postgres://user:password@host:port/database", fmt.Sprintf(format, args...))
}
