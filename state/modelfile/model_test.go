package modelfile

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testConfig = Config{DefaultProvider: "rootfs", DefaultSize: state.GiB}

func fullFile(t testing.TB) string {
	data, err := ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	return string(data)
}

func parse(t testing.TB, text string) Model {
	t.Helper()
	m, err := Parse([]byte(text), testConfig)
	require.NoError(t, err, "%.300s", text)
	return m
}

// web returns a file with one application. The given lines start at line 4.
func web(lines ...string) string {
	return "applications:\n  web:\n    image: web\n    " + strings.Join(lines, "\n    ") + "\n"
}

func parseWeb(t *testing.T, lines ...string) store.Application {
	t.Helper()
	return parse(t, web(lines...)).Applications[0]
}

func fullModel() Model {
	return Model{Name: "shop", Applications: []store.Application{{
		Name: "api", Scale: 1, Spec: &state.Spec{
			Image: "api", Needs: []string{"web", "migrate"}, User: &state.User{UID: 101, GID: 103}, Update: state.StopFirst, MinReady: 20 * time.Second,
			Init:  [][]string{{"mkdir", "-p", "/tmp/run"}, {"prepare", "--conf", "$(FILES)/api.conf", "$(WEB_HOST)"}},
			Files: map[string]string{"api.conf": "upstream $(WEB_HOST):$(WEB_PORT)\n# héllo\n"}, SecretFiles: map[string]state.Secret{"tls/key": state.NewSecret("k3y")},
		},
		Exposure: &state.Exposure{
			Hostname: "api.example.com", Path: "/v1", Target: 9090, TLSSecret: "api-cert", Service: "backend",
			Annotations: map[string]string{"example.com/team": "shop"}, Options: map[string]string{"class": "public"},
		},
	}, {
		Name: "migrate", Scale: 1, Spec: &state.Spec{Image: "migrate", Job: true, User: &state.User{UID: 6, GID: 6, PrimaryGroup: true}},
	}, {
		Name: "web", Scale: 3,
		Spec: &state.Spec{
			Image:     "registry.example/web:1.10",
			Pull:      state.Credentials{Username: "deploy", Password: state.NewSecret("hunter2")},
			Command:   []string{"sh", "-c", `exec httpd -p "$PORT" > log`},
			Args:      []string{"httpd", "007", ""},
			Env:       map[string]string{"GREETING": "héllo wörld", "VERSION": "1.10"},
			SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret("s3cr3t")},
			Ports:     []state.Port{{Number: 8080, Protocol: state.TCP}, {Number: 53, Protocol: state.UDP}},
			Requests:  state.Resources{MilliCPU: 250, Memory: 64 * state.MiB},
			Limits:    state.Resources{MilliCPU: 1500, Memory: 1e9},
			Readiness: &state.Probe{
				Path: "/ready", Port: 8080, Delay: time.Second, Period: 90 * time.Second, Timeout: time.Second / 2, Failures: 5,
			},
			Liveness: &state.Probe{Command: []string{"test", "-e", "alive"}},
			Stop:     state.Stop{Signal: state.SignalInt, Grace: time.Minute},
			Operator: &state.OperatorSpec{
				Image: "registry.example/helper", Command: []string{"helper", "--watch"}, Args: []string{"--verbose"}, Env: map[string]string{"MODE": "on"},
				SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret("h3lp3r")},
			},
			Storage: map[string]state.StorageSpec{
				"cache": {Provider: "rootfs", Size: state.GiB, OnRemove: state.Keep},
				"data": {
					Provider: "loop", Size: 1536 * state.MiB, Path: "/data", ReadOnly: true, OnRemove: state.Destroy,
					VolumeBacked: true, Attributes: map[string]string{"class": "fast"}, Import: []state.ProviderID{"old-0", "", "old-2"},
				},
			},
		},
		Exposure: &state.Exposure{
			Ports: []state.ExposedPort{{Number: 18080, Protocol: state.TCP, Target: 8080}, {Number: 53, Protocol: state.UDP}},
			Sources: []netip.Prefix{
				netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.0.2.7/32"), netip.MustParsePrefix("2001:db8::1/128"),
			},
		},
	}}}
}

func TestFileReachesEveryField(t *testing.T) {
	m := parse(t, fullFile(t))
	require.Equal(t, fullModel(), m)

	// A field that package state gains must gain a key, and a place in full.yaml.
	set := map[string]bool{}
	var walk func(reflect.Value)
	walk = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Pointer:
			walk(v.Elem())
		case reflect.Slice, reflect.Map:
			for _, element := range v.Seq2() {
				walk(element)
			}
		case reflect.Struct:
			for f, content := range v.Fields() {
				if name := v.Type().Name() + "." + f.Name; f.IsExported() {
					set[name] = set[name] || !content.IsZero()
					walk(content)
				}
			}
		}
	}
	walk(reflect.ValueOf(m))
	require.Contains(t, set, "StorageSpec.Import")
	for name, reached := range set {
		assert.True(t, reached, name)
	}
}

func TestEncodingsAndLineEndsReadTheSame(t *testing.T) {
	text := fullFile(t)
	for name, enc := range map[string]encoding.Encoding{
		"UTF-8":            unicode.UTF8,
		"UTF-8, marked":    unicode.UTF8BOM,
		"UTF-16LE, marked": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE, marked": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, end := range []string{"\n", "\r\n", "\r", " # note!\n\n"} {
			data, err := enc.NewEncoder().String(strings.ReplaceAll(text, "\n", end))
			require.NoError(t, err)
			assert.Equal(t, fullModel(), parse(t, data), "%s, %q", name, end)
		}
	}
}

func TestUTF32AndUnmarkedUTF16AreRefusedByName(t *testing.T) {
	for _, enc := range append([]encoding.Encoding{
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
	}, utf32.All...) {
		data, err := enc.NewEncoder().String(fullFile(t))
		require.NoError(t, err)
		refusal{data, 1, "UTF-32 and UTF-16 without a byte-order mark do; save it as UTF-8"}.check(t)
	}
}

func TestReplacementCharacterIsTextInUTF8(t *testing.T) {
	assert.Equal(t, "\ufffd", parseWeb(t, "env: {A: \ufffd}").Spec.Env["A"])
}

func TestStorageDefaultsAreTheCallers(t *testing.T) {
	own := Config{DefaultProvider: "disks", DefaultSize: state.MiB}
	for keys, config := range map[string]Config{"{}": own, "{provider: disks, size: 1MiB}": {}} {
		m, err := Parse([]byte(web("storage: {a: "+keys+"}")), config)
		require.NoError(t, err)
		assert.Equal(t, state.StorageSpec{Provider: "disks", Size: state.MiB, OnRemove: state.Keep}, m.Applications[0].Spec.Storage["a"])
	}
	for keys, missing := range map[string]string{"{size: 1G}": "provider", "{provider: disks}": "size"} {
		_, err := Parse([]byte(web("storage:", "  a: "+keys)), Config{})
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, fmt.Sprintf("line 5: applications.web.storage.a: the key %q is missing", missing))
	}
	_, err := Parse([]byte(web()), Config{DefaultProvider: "a\x00b"})
	assert.ErrorIs(t, err, errors.NotValid)
}

func TestNormalisedJSONKeepsItsOrderAndSpelling(t *testing.T) {
	want, err := os.ReadFile("testdata/full.json")
	require.NoError(t, err)
	var got strings.Builder
	encoder := json.NewEncoder(&got)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	require.NoError(t, encoder.Encode(fullModel()))
	assert.Equal(t, strings.ReplaceAll(string(want), "\r\n", "\n"), got.String())
}

func TestDocumentMarkersChangeNothing(t *testing.T) {
	for _, form := range []string{"---\n%s", "%s...\n", "%s---\n# end\n", "# top\n%%YAML 1.2\n---\n%s"} {
		assert.Equal(t, fullModel(), parse(t, fmt.Sprintf(form, fullFile(t))), form)
	}
}

func TestTextStaysAsTyped(t *testing.T) {
	for _, text := range []string{
		"007", "1.10", "yes", "No", "null", "~", "0x1F", "1e3", "1_000", "+1", ".inf", "2001-01-01", "12:30", "<<", "=", "$HOME", "a#b",
	} {
		for _, typed := range []string{text, `"` + text + `"`, "'" + text + "'", "!!str " + text} {
			s := parseWeb(t, "env: {A: "+typed+" }", "secret-env:", "  B: "+typed, "command:", "- run", "- "+typed).Spec
			assert.Equal(t, []string{text, text, text}, []string{s.Env["A"], s.SecretEnv["B"].Reveal(), s.Command[1]}, typed)
		}
	}
	assert.Equal(t, map[string]string{"A": "", "é": "", "C": "", "010": "x\n y\n"},
		parseWeb(t, "expose:", " options:", "  A:", "  é : ", `  C: ""`, "  010: |", "    x", "     y").Exposure.Options)
	assert.Equal(t, map[string]string{"A": "", "B": ""}, parseWeb(t, "env: {A: , B: }").Spec.Env)
}

func TestCommentThatCutsNothingIsIgnored(t *testing.T) {
	s := parseWeb(t, "scale: 2 #two", "env: #plain", "  A:", "  #B: b", "  C: c # note", "  D: d #", "  E: #note", "    e",
		"secret-env:", `  F: "#f #f" #note`, `  G: "" #empty`, "  H: |- #note", "    #h").Spec
	assert.Equal(t, map[string]string{"A": "", "C": "c", "D": "d", "E": "e"}, s.Env)
	assert.Equal(t, map[string]state.Secret{"F": state.NewSecret("#f #f"), "G": {}, "H": state.NewSecret("#h")}, s.SecretEnv)
}

func TestJSONIsReadInFull(t *testing.T) {
	m := parse(t, "// top\n{\n\t\"applications\"\n\t:\t{\"web\": { /* the shop */\n\t\t\"image\": \"a\\/b\", \"ports\": [80,], \"scale\": 2.0,\n"+
		`"env": {"A": "\ud83d\ude00\ufffd", "B": 1.10, "C": null, "D": "// \\ud800 /*,]", "<<": true}, "storage": null,}}}`)
	assert.Equal(t, []store.Application{{Name: "web", Scale: 2, Spec: &state.Spec{
		Image: "a/b", Ports: []state.Port{{Number: 80, Protocol: state.TCP}},
		Env: map[string]string{"A": "😀\ufffd", "B": "1.10", "C": "null", "D": `// \ud800 /*,]`, "<<": "true"},
	}}}, m.Applications)
	assert.Equal(t, "a//b", parse(t, `{"applications": {web: {image: a//b}}}`).Applications[0].Spec.Image)
}

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]state.Size{
		"64MiB": 64 << 20, "64Mi": 64 << 20, "64mib": 64 << 20, "64 MI": 64 << 20, "64m": 64e6,
		"1G": 1e9, "1gb": 1e9, "1.5 GiB": 3 << 29, "1.5\u00a0GiB": 3 << 29, ".5k": 500, "0.1KiB": 103,
		"4096": 4096, "12 B": 12, "0": 0, "0GiB": 0, "15EiB": 15 << 60, "18446744073709551615": math.MaxUint64,
	} {
		assert.Equal(t, want, parseWeb(t, "storage: {data: {size: "+text+"}}").Spec.Storage["data"].Size, text)
	}
}

func TestUserWithoutAGIDAsksForItsPrimaryGroup(t *testing.T) {
	for text, expected := range map[string]state.User{"6": {UID: 6, GID: 6, PrimaryGroup: true}, "6:6": {UID: 6, GID: 6}} {
		app := parseWeb(t, "user: "+text)
		assert.Equal(t, expected, *app.Spec.User)
		assert.Equal(t, text, printUser(app.Spec.User))
	}

	// The first is what format 2 stored for the second. A job runs again unless they agree.
	assert.True(t, parseWeb(t, "user: 6:6").Spec.SameUnits(parseWeb(t, "user: 6").Spec))
}

func TestSpellingsOfOneValueAreEqual(t *testing.T) {
	for _, spellings := range [][]string{
		{"ports: [8080/tcp]", "ports: 8080", `ports: ["8080"]`, "ports: [8080/TCP]", "ports: 8080 / Tcp"},
		{"expose: {ports: [80:8080/tcp]}", "expose: {port: 80:8080}", "expose: {ports: '80:8080/TCP'}"},
		{"expose: {from: [10.0.0.1/32]}", "expose: {from: 10.0.0.1}"},
		{"expose: true", "expose: {}", "expose: Yes"},
		{"", "expose: false", "scale: 1", "env:", "env: {}", "ports: []", "storage:", "readiness: null", "command: []"},
		{"", "pull: {username: null, password: null}"},
		{"command: [sleep, 007]", "command: sleep  007", "command: >\n      sleep\n      007"},
		{"ports: 1\n    command: [run, -p=$(PORT)]", "command: run -p=$(PORT)\n    ports: 1"},
		{"storage: {a: {}}\n    command: [db, $(STORAGE_A)/x]", "storage: {a: {}}\n    command: db $(STORAGE_A)/x"},
		{"stop: {signal: INT, grace: 90s}", "stop: {signal: SIGINT, grace: 1m30s}", "stop: {grace: 90 s, signal: sigint}"},
		{"", "stop:", "stop: {}"},
		{"resources: {limits: {cpu: 0.5}}", "resources: {limits: {cpu: 500m}}", "resources: {limits: {cpu: 500 M}}"},
		{"liveness: {command: x, delay: 90s}", "liveness: {command: [x], delay: 1M 30 S}"},
		{"storage: {a: {import: x, on-remove: KEEP}}", "storage: {a: {import: [x], size: 1gi}}"},
		{"storage: {a: {import: ['', x]}}", "storage: {a: {import: [~, x]}}"},
	} {
		for _, other := range spellings[1:] {
			assert.Equal(t, parseWeb(t, spellings[0]), parseWeb(t, other), other)
		}
	}
	assert.Equal(t, &state.Exposure{}, parseWeb(t, "expose: true").Exposure)
	assert.Equal(t, store.Application{Name: "web", Scale: 1, Spec: &state.Spec{Image: "web"}}, parseWeb(t))
	assert.Equal(t, Model{Name: "default"}, parse(t, "applications: {}"))
}

func TestOwnKeysWinOverMergedOnesAndEarlierOverLater(t *testing.T) {
	m := parse(t, `
x-base: &base {image: base, scale: 2, env: &env {A: 1}}
x-big: &big {<<: *base, scale: 5}
applications:
  a: {image: own, <<: [*big, *base]}
  b: {<<: *base, env: {<<: *env, B: 2}}
  c: *base
`)
	assert.Equal(t, parse(t, `
applications:
  a: {image: own, scale: 5, env: {A: 1}}
  b: {image: base, scale: 2, env: {A: 1, B: 2}}
  c: {image: base, scale: 2, env: {A: 1}}
`), m)
	m.Applications[0].Spec.Env["A"] = "changed"
	assert.Equal(t, "1", m.Applications[2].Spec.Env["A"], "applications share no map")
}

func TestNormalisedJSONHidesSecretsAndIsTheSameModelWithThem(t *testing.T) {
	data, err := json.MarshalIndent(fullModel(), "", "\t")
	require.NoError(t, err)
	assert.NotRegexp(t, "k3y|hunter2|s3cr3t|h3lp3r", string(data))

	_, err = Parse(data, testConfig)
	require.ErrorContains(t, err, "secret-files.tls/key: is the placeholder")
	text := string(data)
	for _, secret := range []string{"k3y", "hunter2", "s3cr3t", "h3lp3r"} {
		text = strings.Replace(text, redacted, secret, 1)
	}
	assert.Equal(t, fullModel(), parse(t, text))
}
