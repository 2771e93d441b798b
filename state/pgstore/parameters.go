package pgstore

import (
	"cmp"
	"crypto/tls"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	anyValue        = regexp.MustCompile(``)
	integerValue    = regexp.MustCompile(`^\s*[-+]?\d+\s*$`)
	tlsVersionValue = regexp.MustCompile(`^(?i)TLSv1(\.[123])?$`)
	noValue         = regexp.MustCompile(`^$`)
)

// clientParameters has the supported values of each parameter that libpq handles itself and
// that the driver would send to the server as a setting. An empty value is always supported.
var clientParameters = map[string]*regexp.Regexp{
	"fallback_application_name": anyValue,
	"hostaddr":                  anyValue,
	"load_balance_hosts":        regexp.MustCompile(`^(disable|random)$`),
	"ssl_max_protocol_version":  tlsVersionValue,
	"ssl_min_protocol_version":  tlsVersionValue,

	// These have no effect: records are binary, the link has its own timeout, and neither
	// GSSAPI nor TLS compression is used.
	"client_encoding":     anyValue,
	"gssdelegation":       anyValue,
	"gssencmode":          regexp.MustCompile(`^(disable|prefer)$`),
	"gsslib":              anyValue,
	"keepalives":          integerValue,
	"keepalives_count":    integerValue,
	"keepalives_idle":     integerValue,
	"keepalives_interval": integerValue,
	"sslcompression":      anyValue,
	"tcp_user_timeout":    integerValue,

	// To ignore one of these would weaken or change what the URL asks for.
	"oauth_client_id":     noValue,
	"oauth_client_secret": noValue,
	"oauth_issuer":        noValue,
	"oauth_scope":         noValue,
	"replication":         regexp.MustCompile(`^(?i)(0|off|no|false)$`),
	"requirepeer":         noValue,
	"requiressl":          noValue,
	"scram_client_key":    noValue,
	"scram_server_key":    noValue,
	"sslcrl":              noValue,
	"sslcrldir":           noValue,
	"sslkeylogfile":       noValue,
}

var tlsVersions = map[string]uint16{
	"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// applyClientParameters applies the clientParameters, and leaves only server settings in RuntimeParams.
func applyClientParameters(config *pgconn.Config) error {
	parameters := config.RuntimeParams
	for _, name := range slices.Sorted(maps.Keys(clientParameters)) {
		switch value, supported := parameters[name], clientParameters[name]; {
		case value == "" || supported.MatchString(value):
		case supported == noValue:
			return newURLError("the parameter %s is not supported", name)
		default:
			return newURLError("the value of %s is not supported", name)
		}
	}

	minVersion := tlsVersions[strings.ToLower(parameters["ssl_min_protocol_version"])]
	maxVersion := tlsVersions[strings.ToLower(parameters["ssl_max_protocol_version"])]
	if maxVersion != 0 && cmp.Or(minVersion, tls.VersionTLS12) > maxVersion {
		return newURLError("ssl_max_protocol_version is below ssl_min_protocol_version, whose default is TLSv1.2")
	}
	for _, attempt := range append([]*pgconn.FallbackConfig{{TLSConfig: config.TLSConfig}}, config.Fallbacks...) {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion, attempt.TLSConfig.MaxVersion = minVersion, maxVersion
		}
	}

	parameters["application_name"] = cmp.Or(parameters["application_name"], parameters["fallback_application_name"], "chandler")
	maps.DeleteFunc(parameters, func(name, _ string) bool { return clientParameters[name] != nil })
	return nil
}
