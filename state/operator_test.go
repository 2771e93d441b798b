package state_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
)

func validateInfo(edit func(*state.OperatorInfo)) error {
	info := sample.OperatorInfo()
	edit(&info)
	return info.Validate()
}

func TestAPIAddressIsAHostAndAPort(t *testing.T) {
	validate := func(address string) error {
		return validateInfo(func(o *state.OperatorInfo) { o.APIAddresses = append(o.APIAddresses, address) })
	}
	for _, good := range []string{
		"10.0.0.1:1", "[::1]:65535", "[::ffff:10.0.0.1]:80", "[fe80::1%eth0.7]:80", "localhost:80", "API.Example.:443", "0.api.example:80",
	} {
		assert.NoError(t, validate(good))
	}
	for _, bad := range []string{
		"", "host", "host:", ":80", ".:80", "host:0", "host:65536", "host:-1", "host:+80", "host:https", "::1:80", "[::1]",
		"https://host:80", "host:80/api", "user@host:80", " host:80", "host:80\n", "a..b:80", "-a:80", "*.example:80",
		"[host]:80", "[10.0.0.1]:80", "10.0.0.256:80", "10.0.1:80", "\u212aelvin:80",
		"[fe80::1%]:80", "[fe80::1%a\nb]:80", "[fe80::1%\xff]:80", "[fe80::1%a/b]:80",
	} {
		assertRule(t, validate(bad), fmt.Sprintf("API address %q: must be a host and a port", bad))
	}
	err := validate(strings.Repeat("a", 1<<20) + ":80")
	require.Error(t, err)
	assert.Less(t, len(err.Error()), 300)
}

func TestAgentVersionHasThreePartsAndPerhapsABuild(t *testing.T) {
	validate := func(version string) error { return validateInfo(func(o *state.OperatorInfo) { o.Version = version }) }
	for _, good := range []string{"0.0.0", "1.2.3", "1.2.3.4", "1.2-beta3", "1.2-rc1.7"} {
		assert.NoError(t, validate(good))
	}
	for _, bad := range []string{"", "1", "1.2", "v1.2.3", "1.2.3\n", "1.2-beta", "1.2.3-beta1", "1.2.3.4.5", "1.2.1234567890"} {
		assertRule(t, validate(bad), fmt.Sprintf("version %q: must be like 1.2.3", bad))
	}
}

func TestOperatorInfoErrorsNameTheFieldAndTheRule(t *testing.T) {
	type info = state.OperatorInfo
	for want, edit := range map[string]func(*info){
		"":                                 func(o *info) { o.Image, o.Pull = "", state.Credentials{} },
		"API addresses: must not be empty": func(o *info) { o.APIAddresses = nil },
		`image "a b": must be text with no spaces`: func(o *info) { o.Image = "a b" },
		"pull: must have both":                     func(o *info) { o.Pull.Username = "" },
		"pull: must be UTF-8 text":                 func(o *info) { o.Pull.Password = state.NewSecret("\xff") },
	} {
		assertRule(t, validateInfo(edit), want)
	}
}

func TestOperatorRecordNeverShowsThePullPassword(t *testing.T) {
	info := sample.OperatorInfo()
	info.Pull.Password = state.NewSecret("hunter2")
	var shown strings.Builder
	for _, value := range []any{info, &info, state.ModelOperator{Info: &info}} {
		fmt.Fprintf(&shown, "%v %+v %#v", value, value, value)
		slog.New(slog.NewTextHandler(&shown, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "value", value)
		require.NoError(t, json.NewEncoder(&shown).Encode(value))
	}
	assert.Contains(t, shown.String(), info.Image)
	assert.NotContains(t, shown.String(), "hunter2")
}
