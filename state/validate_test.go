package state_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
)

// assertRule checks for a NotValid error with the text, or with "" for no error.
func assertRule(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" {
		assert.NoError(t, err)
		return
	}
	assert.ErrorIs(t, err, errors.NotValid, want)
	assert.ErrorContains(t, err, want)
}

func TestSpecErrorsNameTheFieldAndTheRule(t *testing.T) {
	type spec = state.Spec
	huge := strings.Repeat("x", 200_000)
	data := func(edit func(*state.StorageSpec)) func(*spec) {
		return func(s *spec) {
			storage := s.Storage["data"]
			edit(&storage)
			s.Storage["data"] = storage
		}
	}
	for _, test := range []struct {
		edit func(*spec)
		want string
	}{
		{func(*spec) {}, ""},
		{func(s *spec) { *s = spec{Image: "web"} }, ""},
		{func(s *spec) { *s = spec{Command: []string{"true"}, Env: map[string]string{"PORT": "1"}} }, ""},
		{func(s *spec) { *s = spec{} }, "spec: must have an image or a command"},
		{func(s *spec) { s.Image = "web 1" }, `image "web 1": must be text with no spaces`},
		{func(s *spec) { s.User = &state.User{UID: 6, GID: 6, PrimaryGroup: true} }, ""},
		{func(s *spec) { s.User = &state.User{UID: 6, PrimaryGroup: true} }, "with PrimaryGroup, GID must equal UID"},
		{func(s *spec) { s.Pull.Username = "" }, "pull: must have both"},
		{func(s *spec) { s.Pull.Password = state.Secret{} }, "pull: must have both"},
		{func(s *spec) { s.Pull.Password = state.NewSecret("\xff") }, "pull: must be UTF-8"},
		{func(s *spec) { s.Command[0] = "" }, "command: the program's name must not be empty"},
		{func(s *spec) { s.Command[1] = "a\x00" }, "command: word 2 must be UTF-8 text with no NUL"},
		{func(s *spec) { s.Ports = nil }, "command: $(PORT) needs a port"},

		{func(s *spec) { s.Env["PORT_9"], s.Env["STORAGE_OTHER"], s.Env["a.b-c"] = "", "", "" }, ""},
		{func(s *spec) { s.Env[""] = "x" }, `env "": name must be printable`},
		{func(s *spec) { s.Env["A=B"] = "x" }, `env "A=B": name must be printable`},
		{func(s *spec) { s.Env["É"] = "x" }, `env "É": name must be printable`},
		{func(s *spec) { s.Env["A"] = "\xff" }, `env "A": value must be UTF-8`},
		{func(s *spec) { s.Env["PORT"] = "1" }, `env "PORT": must not be set`},
		{func(s *spec) { s.Env["PORT_53"] = "1" }, `env "PORT_53": must not be set`},
		{func(s *spec) { s.SecretEnv["STORAGE_DATA"] = state.Secret{} }, `secret: env "STORAGE_DATA": must not be set`},
		{func(s *spec) { s.Env["TOKEN"] = "x" }, `env "TOKEN": must not be both plain and secret`},

		{func(s *spec) { s.Env["A"] = strings.Repeat("x", 128<<10-3) }, ""},
		{func(s *spec) { s.Env["A"] = strings.Repeat("x", 128<<10-2) }, `env "A": must be shorter than 128KiB`},
		{func(s *spec) { s.SecretEnv["A"] = state.NewSecret(huge) }, `secret: env "A": must be shorter than 128KiB`},
		{func(s *spec) { s.Operator.Env["A"] = huge }, `operator: env "A": must be shorter than 128KiB`},
		{func(s *spec) { s.Command[1] = huge }, "command: word 2 must be shorter than 128KiB"},
		{func(s *spec) { s.Liveness.Command[1] = huge }, "liveness: command: word 2 must be shorter than 128KiB"},
		{func(s *spec) { s.Command = slices.Repeat([]string{huge[:100_000]}, 16) }, "must be at most 1.5MiB in all"},
		{func(s *spec) { s.Command = slices.Repeat([]string{"x"}, 250_000) }, "must be at most 1.5MiB in all"},

		{func(s *spec) { s.Stop = state.Stop{} }, ""},
		{func(s *spec) { s.Stop.Signal = "SIGINT" }, `stop: signal "SIGINT": must be one of [TERM INT`},
		{func(s *spec) { s.Stop.Grace = -1 }, "stop: grace -1ns: must be from 0 to 24h"},
		{func(s *spec) { s.Stop.Grace = state.MaxGrace + 1 }, "must be from 0 to 24h"},

		{func(s *spec) { s.Ports[2] = state.Port{Number: 8080, Protocol: state.SCTP} }, ""},
		{func(s *spec) { s.Ports[1].Number = 0 }, "ports: 0/tcp: number must be from 1 to 65535"},
		{func(s *spec) { s.Ports[1].Number = 8080 }, "ports: 8080/tcp: must be listed once"},
		{func(s *spec) { s.Ports[1].Protocol = "TCP" }, `ports: protocol "TCP": must be tcp, udp or sctp`},

		{func(s *spec) { s.Limits = state.Resources{} }, ""},
		{func(s *spec) { s.Limits = s.Requests }, ""},
		{func(s *spec) { s.Requests.MilliCPU = -1 }, "resources: CPU must not be negative"},
		{func(s *spec) { s.Limits.MilliCPU = 1 }, "resources: the CPU request must not be above"},
		{func(s *spec) { s.Limits.Memory = 1 }, "resources: the memory request must not be above"},

		{func(s *spec) { s.Readiness = &state.Probe{} }, ""},
		{func(s *spec) { s.Readiness.Period = -1 }, "readiness: delay, period, timeout and failures must not be negative"},
		{func(s *spec) { s.Readiness.Port = 53 }, "readiness: port must be one of the TCP ports"},
		{func(s *spec) { s.Readiness.Path = "ready" }, `readiness: path "ready": must start with /`},
		{func(s *spec) { s.Liveness.Path = "/" }, "liveness: must have a command, or a path and port, not both"},
		{func(s *spec) { s.Liveness.Command[0] = "" }, "liveness: command: the program's name"},

		{func(s *spec) { s.Storage["Logs"] = s.Storage["cache"] }, `storage "Logs": name must be lower case`},
		{data(func(d *state.StorageSpec) { d.Import = []state.ProviderID{"", ""} }), ""},
		{data(func(d *state.StorageSpec) { d.Provider = "" }), `storage "data": provider: must name`},
		{data(func(d *state.StorageSpec) { d.Path = "data" }), `path "data": must be absolute`},
		{data(func(d *state.StorageSpec) { d.Path = "//" }), `path "//": must be absolute, below /`},
		{data(func(d *state.StorageSpec) { d.Path = "/a/../b" }), `have no ".."`},
		{data(func(d *state.StorageSpec) { d.Path = "/storage/cache/" }), `must differ from that of "cache"`},
		{data(func(d *state.StorageSpec) { d.OnRemove = "delete" }), `on-remove "delete": must be keep or destroy`},
		{data(func(d *state.StorageSpec) { d.Attributes[""] = "x" }), "attributes: a key must not be empty"},
		{data(func(d *state.StorageSpec) { d.Import = []state.ProviderID{"a", "a"} }), `import "a": must be listed once`},
		{data(func(d *state.StorageSpec) { d.Import[0] = "\x00" }), "must be UTF-8 text with no NUL"},
		{data(func(d *state.StorageSpec) { d.Import = make([]state.ProviderID, state.MaxScale+1) }), "import: must have at most"},

		{func(s *spec) { s.Operator = &state.OperatorSpec{} }, "operator: must have an image or a command"},
		{func(s *spec) { s.Operator.SecretEnv["A"] = state.NewSecret(huge) }, `operator: secret: env "A": must be shorter than 128KiB`},
		{func(s *spec) { s.Operator.SecretEnv["MODE"] = state.Secret{} }, `operator: env "MODE": must not be both plain and secret`},
		{func(s *spec) { s.Operator.Env["A B"] = "" }, `operator: env "A B"`},
	} {
		s := sample.Spec()
		test.edit(&s)
		assertRule(t, s.Validate(), test.want)
	}
}

func TestSameSpecAlwaysGetsTheSameError(t *testing.T) {
	spec := state.Spec{Image: "web", Env: map[string]string{"c=": "", "a=": "", "b=": "", "d=": ""}}
	for range 50 {
		assertRule(t, spec.Validate(), `env "a="`)
	}
}

func TestErrorsShowNeitherSecretsNorHugeInput(t *testing.T) {
	secret := state.NewSecret("hunter2\x00")
	for _, spec := range []state.Spec{
		{Image: "web", SecretEnv: map[string]state.Secret{"KEY": secret}},
		{Image: "web", Pull: state.Credentials{Username: "robot", Password: secret}},
		{Image: strings.Repeat("a ", 1<<16)},
	} {
		if err := spec.Validate(); assert.Error(t, err) {
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Less(t, len(err.Error()), 200)
		}
	}
}

func TestExposureErrorsNameTheFieldAndTheRule(t *testing.T) {
	type exposure = state.Exposure
	from := func(source string) exposure { return exposure{Sources: []netip.Prefix{netip.MustParsePrefix(source)}} }
	for _, test := range []struct {
		exposure exposure
		want     string
	}{
		{exposure{}, ""},
		{exposure{Hostname: "localhost"}, ""},
		{from("0.0.0.0/0"), ""},
		{exposure{Hostname: "a.example", Ports: []state.ExposedPort{{Number: 80}}}, "ports or a hostname, not both"},
		{exposure{Path: "/"}, "needs a hostname"},
		{exposure{Target: 80}, "needs a hostname"},
		{exposure{TLSSecret: "tls"}, "needs a hostname"},
		{exposure{Hostname: "Shop.example"}, `hostname "Shop.example": must be a lower-case DNS name`},
		{exposure{Hostname: "http://a.example"}, "no scheme or port"},
		{exposure{Hostname: "a.example:80"}, "no scheme or port"},
		{exposure{Hostname: "192.0.2.1"}, "DNS name"},
		{exposure{Hostname: "a..example"}, "DNS name"},
		{exposure{Hostname: "a.*.example"}, "DNS name"},
		{exposure{Hostname: "*."}, "DNS name"},
		{exposure{Hostname: strings.Repeat("a.", 127) + "a"}, "DNS name"},
		{exposure{Hostname: "a.example", TLSSecret: "my_tls"}, `TLS secret "my_tls"`},
		{exposure{Hostname: "a.example", Path: "/a b"}, `exposure: path "/a b"`},
		{exposure{Service: "a.b"}, `service "a.b": must be a lower-case DNS label`},
		{exposure{Ports: []state.ExposedPort{{}}}, "exposure: ports: 0/tcp"},
		{exposure{Ports: []state.ExposedPort{{Number: 80, Target: 1}, {Number: 80, Target: 2}}}, "80/tcp: must be listed once"},
		{exposure{Sources: make([]netip.Prefix, 1)}, "source 1: must be a range"},
		{from("10.1.2.3/8"), "write 10.0.0.0/8 for the range or 10.1.2.3/32 for the address"},
		{from("::ffff:10.0.0.0/104"), "must be written as plain IPv4"},
		{exposure{Annotations: map[string]string{"": "x"}}, "annotations: a key must not be empty"},
		{exposure{Options: map[string]string{"type": "\xff"}}, `options "type": must be UTF-8`},
	} {
		assertRule(t, test.exposure.Validate(), test.want)
	}
}

func TestScaleHasBounds(t *testing.T) {
	assertRule(t, state.ValidateScale(0), "")
	assertRule(t, state.ValidateScale(state.MaxScale), "")
	assertRule(t, state.ValidateScale(-1), "scale -1: must be from 0 to 10000")
	assertRule(t, state.ValidateScale(state.MaxScale+1), "scale 10001")
}
