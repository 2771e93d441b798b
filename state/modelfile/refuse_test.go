package modelfile

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

type refusal struct {
	text  string
	line  int
	cause string
}

func (r refusal) check(t *testing.T) {
	t.Helper()
	m, err := Parse([]byte(r.text), testConfig)
	if assert.ErrorIs(t, err, errors.NotValid, "%.200s", r.text) {
		assert.Zero(t, m)
		assert.ErrorContains(t, err, r.cause, "%.200s", r.text)
		assert.NotContains(t, err.Error(), "hunter2")
		if r.line > 0 {
			assert.Regexp(t, fmt.Sprintf("^line %d: ", r.line), err.Error(), "%.200s", r.text)
		}
	}
}

var refusals = map[string][]refusal{
	"emptiness": {
		{"", 1, "the file is empty"},
		{"# nothing\n\n---\n", 1, "the file is empty"},
		{"null", 1, "must be a mapping"},
		{"{}", 1, `"applications" is missing`},
		{"model: shop", 1, `"applications" is missing`},
		{"model: shop\napplications:\n", 2, `write "applications: {}"`},
		{"{\n\"applications\": null}", 2, `write "applications: {}"`},
		{"applications: []", 1, "must be a mapping"},
		{"applications: ''", 1, "must be a mapping"},
		{"applications:\n  web:\n", 2, "an image or a command"},
		{web("scale:"), 4, "has no value"},
	},
	"stack": {
		{web("needs:", "- db", "- cache") + "  db: {image: db}", 6, `needs "cache", which is unknown`},
		{web("needs: web"), 4, "cycle: web -> web"},
		{web("needs: [a]") + "  a: {image: a, needs: [b]}\n  b: {image: b, needs: [a]}", 6, "cycle: b -> a -> b"},
		{web("needs: [db, db]"), 4, "listed once"},
		{web("needs: db, cache"), 4, "only letters"},
		{web("needs: [my-db]", "env:", "  A: b", "  MY_DB_HOST: c"), 7, "the broker sets it"},
		{web("needs: [db]", "secret-env: {DB_PORT: hunter2}"), 5, "the broker sets it"},
		{web("storage: {host: {}}", "needs: [storage]"), 5, "both set STORAGE_HOST"},
		{web("secret-files: {a: hunter2}", "env: {FILES: b}"), 5, "the broker sets it"},
		{web("files:", "  a: b", "  ../a: b"), 6, "stays in its directory"},
		{web("secret-files: {/etc/a: hunter2}"), 4, "stays in its directory"},
		{web("files: {a/../b: c}"), 4, "stays in its directory"},
		{web(`files: {'..\\a': c}`), 4, "stays in its directory"},
		{web("files: {a: b, a/c: d}"), 4, "both a file and a directory"},
		{web("files: {a/b: c, a/b.d: e}", "secret-files: {a/b/c/d: hunter2}"), 5, `"a/b" cannot be both a file and a directory`},
		{web("storage: {db-port: {}}", "needs: [storage-db]"), 5, "both set STORAGE_DB_PORT"},
		{web("files: {a: b}", "secret-files: {a: hunter2}"), 5, "both plain and secret"},
		{web("files: {a.json: {b: c}}"), 4, "must be a single value"},
		{web("files:", "  a: "+strings.Repeat("x", 512<<10+1)), 5, "the limit is 512KiB"},
		{web("files: {a: "+strings.Repeat("x", 512<<10)+"}", "secret-files: {b: hunter2}"), 5, "the limit is 512KiB"},
		{web("secret-files: {a: &s hunter2}", "update: *s"), 5, "must be start-first or stop-first"},
		{web("job: true", "ports: [80]", "expose: true"), 6, "a job cannot be exposed"},
		{web("scale: 2", "job: true"), 4, "0 or 1 for a job"},
		{web("job: true", "min-ready: 1s"), 5, "a job must have no"},
		{web("init: [sh, -c, 'true']"), 4, "one command or several"},
		{web("args: --port 80"), 4, "must be a list"},
		{web("args: [$(PORT)]"), 4, "needs a port"},
		{web("init: [[]]"), 4, "must not be empty"},
		{web("user: postgres"), 4, "UID or UID:GID"},
		{web("user: -1"), 4, "UID or UID:GID"},
		{web("user: 1:0100"), 4, "octal"},
		{web("storage: {data: {}}", "update: start-first"), 5, "with storage"},
		{web("min-ready: 25h"), 4, "from 0 to 24h"},
	},
	"encoding": {
		{web("env: {A: caf\xe9}"), 4, "not valid UTF-8"},
		{web("env: {A: \x00}"), 4, "not valid UTF-8"},
		{"\xff\xfea\x00\n\x00\x00\xd8b\x00", 2, "not valid UTF-16"},
		{"\xff\xfea\x00b", 1, "not valid UTF-16"},
		{web("env: {A: \x1b}"), 4, "control character"},
		{web("env: {A: 'a\u0085b'}"), 4, "control character"},
		{"applications:\n\u00a0\u00a0web: {}", 2, "U+00A0"},
		{"{\n\"model\": \"\\ud83d\"}", 2, "surrogate"},
	},
	"syntax": {
		{web("scale: 1") + "---\napplications: {}", 5, "second document"},
		{web("scale: 1", "env:", "  A: b", " B: c", "", "# note", "ports: 1"), 7, "indentation"},
		{web("scale: 1") + "\tports: 1\n", 5, "not tabs"},
		{web("command: [a, b", "scale: 1", "ports: 1"), 4, "brackets"},
		{web("command: 'a", "scale: 1", "ports: 1"), 4, "quote is not closed"},
		{"model: 'a\napplications: {}\n", 1, "quote is not closed"},
		{web(`env: {A: "C:\dir"}`), 4, "single quotes"},
		{web("env:", "  A: b: c"), 5, "not valid YAML"},
		{"{\n\"model\": \"a\"\n\"applications\": {}}", 3, "not valid JSON"},
		{"{\n\"applications\": {\n", 2, "not valid JSON"},
		{"{\"model\": \"a\",\n\"applications\" {}}", 2, "expected ':' after a key"},
		{"{\"x-a\": [1,\n2}, \"applications\": {}}", 2, "expected ',' or ']'"},
		{"{\"applications\": {},\n\"model\": \"a\n}", 2, "close the quote"},
		{"{\"applications\": {}}\n{}", 2, "after top-level value"},
		{"```yaml\napplications: {}\n```", 1, "Markdown fence"},
		{"model:\u00a0shop\napplications: {}", 2, "line 1 has a no-break space"},
		{"x-a: &a [*a]", 1, "inside the value"},
		{web("<<: 1"), 4, "must be given a mapping"},
		{"%TAG ! tag:x\n---\napplications: {}", 1, "%TAG"},
	},
	"keys": {
		{"aplications: {}", 1, `did you mean "applications"?`},
		{web("replicas: 2"), 4, `did you mean "scale"?`},
		{web("secretEnv: {}"), 4, `did you mean "secret-env"?`},
		{web("storage:", "  a:", "    Read_Only: true"), 6, `storage.a: unknown key "Read_Only"; did you mean "read-only"?`},
		{web("x-note: 1"), 4, "the keys here are image, "},
		{web("image: again"), 4, "repeated from line 3"},
		{web("env:", "  A: 1", "  'A': 2"), 6, "repeated from line 5"},
		{"{\"applications\": {},\n\"applications\": {}}", 2, "repeated from line 1"},
		{web("<<: {}", "<<: {}"), 5, "[*first, *second]"},
		{web("env:", "  A: {{ x }}"), 5, "key must be text"},
	},
	"numbers": {
		{web("scale: 010"), 4, "octal or decimal"},
		{web("ports:", "- 80", "- 080/tcp"), 6, "octal or decimal"},
		{web("expose: {port: 80:080}"), 4, "octal or decimal"},
		{web("scale: 0x10"), 4, "plain digits"},
		{web("scale: 1.000"), 4, "plain digits"},
		{web("scale: -1"), 4, "negative"},
		{web("scale: 10001"), 4, "from 0 to 10000"},
		{web("ports: 65536"), 4, "from 1 to 65535"},
		{web("ports: 80:8080"), 4, "outside ports in expose"},
		{web("ports: 80/http"), 4, "tcp, udp or sctp"},
		{web("ports:", "- 80", "- 80/TCP"), 6, "listed once"},
		{web("storage: {a: {size: 16EiB}}"), 4, "less than 16EiB"},
		{web("storage: {a: {size: 18446744073709551616}}"), 4, "less than 16EiB"},
		{web("storage: {a: {size: -1G}}"), 4, "negative"},
		{web("storage: {a: {size: '1,5G'}}"), 4, "a size such as"},
		{web("storage: {a: {size: 1.5}}"), 4, "a size such as"},
		{web("resources: {limits: {cpu: 0.0001}}"), 4, "steps of 1m"},
		{web("liveness: {period: 5}"), 4, "with its unit"},
		{web("liveness: {period: 1 5s}"), 4, "with its unit"},
	},
	"stop": {
		{web("stop:", "  grace: 1m", "  signal: KILL"), 6, `signal "KILL": must be one of [TERM INT`},
		{web("stop: {signal: 2}"), 4, "must be one of"},
		{web("stop: {signal: SIG}"), 4, "must be one of"},
		{web("stop: {grace: 30}"), 4, "with its unit"},
		{web("stop: {grace: 0s}"), 4, "above zero"},
		{web("stop: {grace: 25h}"), 4, "from 0 to 24h"},
		{web("stop: INT"), 4, "must be a mapping"},
	},
	"text": {
		{web("env:", "  A: a", "  B: "+strings.Repeat("x", 200_000)), 6, `env "B": must be shorter than 128KiB`},
		{web(`command: echo "a b"`), 4, "write a list"},
		{web("command: serve $PORT"), 4, "write a list"},
		{web("command: serve $(PORT) $(date)"), 4, "write a list"},
		{web("command: serve $(DB_HOST"), 4, "write a list"},
		{web("command: serve $(PORT_A)"), 4, "write a list"},
		{web("command: A=b serve"), 4, "write a list"},
		{web("command: |", "  a", "  b"), 4, "write a list"},
		{web("command:", "- echo", "- a: b"), 6, "quote text"},
		{web("env: [A=b]"), 4, "must be a mapping"},
		{web("env: {HOSTS: a,b}"), 4, "has a comma"},
		{web("env:", "  A: ! b"), 5, "starts with !"},
		{web("env:", "  A: !!binary aGk="), 5, "starts with !"},
	},
	"comments and missing secrets": {
		{web("secret-env:", "  A: #hunter2", "  B: b"), 5, "secret-env.A: has no value, since YAML reads #"},
		{web("secret-env:", "  'A':\t# hunter2"), 5, "YAML reads #"},
		{web("secret-env:", "  A: !!str #hunter2"), 5, "YAML reads #"},
		{web("secret-env: {A: #hunter2", "  }"), 4, "YAML reads #"},
		{web("secret-env:", "  A: hunter2 #hunter2"), 5, "cut short"},
		{web("secret-env:", "  A: é hunter2", "", "    folded  #hunter2"), 5, "cut short"},
		{"x-a: &a hunter2 #1\n" + web("secret-env: {A: *a}"), 5, "cut short"},
		{web("secret-env:", "  A:", "    #hunter2"), 5, "empty secret"},
		{web("secret-env: {A: }"), 4, "empty secret"},
		{`{"applications": {"web": {"image": "a", "secret-env": {"A": null}}}}`, 1, "empty secret"},
		{web("operator:", "  image: a", "  secret-env:", "    A: #hunter2"), 7, "YAML reads #"},
		{web("pull:", "  username: a", "  password: #hunter2"), 6, "YAML reads #"},
		{web("pull:", "  username: a", "  password: hunter2 #1"), 6, "cut short"},
		{web("env:", "  COLOUR: #fff"), 5, "YAML reads #"},
		{web("env:", "  TITLE: Room #12"), 5, "cut short"},
		{web("command:", "- join", "- #general"), 6, "YAML reads #"},
		{web("expose:", "  annotations:", "    channel: #general"), 6, "YAML reads #"},
	},
	"exposure": {
		{web("expose:"), 4, "true, false or a mapping"},
		{web("expose: 8080"), 4, "{port: 8080}"},
		{web("expose:", "  from: []"), 5, "open the application to all"},
		{web("expose:", "  from:"), 5, "open the application to all"},
		{web("expose: {from: ['']}"), 4, "has no value"},
		{web("expose: {from: 010.0.0.1}"), 4, "leading zeros"},
		{web("expose: {from: fe80::1%eth0}"), 4, "one address or range"},
		{web("expose: {ports: []}"), 4, "every port"},
		{web("expose: {hostname: ''}"), 4, "has no value"},
		{web("expose: {port: 1, ports: [2]}"), 4, "keep one"},
		{web("expose: {port: 1, target: 2}"), 4, "outside:target"},
	},
	"rules of state": {
		{"applications: {}\nmodel: Shop", 2, "lower-case"},
		{"applications:\n  a: {image: a}\n  Web: {image: a}", 3, "lower case"},
		{web("env:", "  A: 1", "  PORT: 2", "ports: 80"), 6, `applications.web: env "PORT"`},
		{web("secret-env:", "  A: 1", "  STORAGE_A: 2", "storage: {a: }"), 6, "the broker sets it"},
		{web("env: {A: 1}", "secret-env:", "  A: 2"), 6, "in env too"},
		{web("scale: 1", "command: [a, $(PORT)]"), 5, "needs a port"},
		{web("scale: 1", "readiness: {port: 81}", "ports: 80"), 5, "readiness: port must be"},
		{web("scale: 1", "resources: {requests: {cpu: 2}, limits: {cpu: 1}}"), 5, "above its limit"},
		{web("storage:", "  a:", "    size: 1G", "    path: data"), 7, "must be absolute"},
		{web("storage:", "  a:", "  B:"), 6, "lower case"},
		{web("storage:", "  a: {path: /x}", "  b: {path: /x}"), 4, "must differ"},
		{web("expose:", "  from:", "  - 10.0.0.0/8", "  - 10.0.0.1/8"), 7, "host bits"},
		{web("expose:", "  port: 80", "  hostname: a.example"), 6, "not both"},
	},
	"secrets": {
		{web("secret-env:", "  A: *hunter2", "scale: 1"), 5, "starts with *"},
		{web("secret-env:", "  A: !hunter2"), 5, "starts with !"},
		{web("secret-env:", "  A: &hunter2"), 5, "starts with &"},
		{web("secret-env:", "  A: {hunter2}"), 5, "key: value"},
		{web("secret-env:", "  A: [hunter2]"), 5, "single value"},
		{web("secret-env:", "  A=hunter2: x"), 5, "printable ASCII"},
		{web("secret-env: A=hunter2"), 4, "must be a mapping"},
		{web(`secret-env: {A: "hunter2\0"}`), 4, "no NUL"},
		{web("operator:", "  image: a", "  secret-env:", "    A=hunter2: x"), 7, "printable ASCII"},
		{web("operator:", "  image: a", "  env: {A: b}", "  secret-env: {A: hunter2}"), 7, "in env too"},
		{web("operator: {image: a, secret-env: {A: '[redacted]'}}"), 4, "put the secret back"},
		{web("pull: {username: a, password:hunter2}"), 4, "space after the colon"},
		{web("pull: {password hunter2: x}"), 4, "unknown key"},
		{web("pull: {password: hunter2}"), 4, "both a username and a password"},
		{web("secret-env: {A: &a hunter2}", "scale: *a"), 5, "[redacted] must be"},
		{web("pull: {username: a, password: &a hunter2}", "storage: {a: {path: *a}}"), 5, "path [redacted]"},
		{`{"password": "\hunter2"}`, 1, "invalid character in string escape"},
		{web("scale: '1", "secret-env:", "  A: hunter2'"), 4, "[redacted] must be"},
		{web("update: |", "  secret-env: {A: hunter2}"), 4, "update [redacted]"},
		{web("secret-env: {A: &a Hunter2}", "update: *a"), 5, "update [redacted]"},
		{web("secret-env: {A: &a hunter2}", "stop: {signal: *a}"), 5, "signal [redacted]"},
		{web("user: 1", "  password:hunter2"), 4, "[redacted] must be"},
	},
}

func TestRefusalsGiveLineAndCauseAndNoSecret(t *testing.T) {
	for name, group := range refusals {
		t.Run(name, func(t *testing.T) {
			for _, r := range group {
				r.check(t)
			}
		})
	}
}

// repeat formats each number below count and the one after it.
func repeat(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func pastLimits() map[string]refusal {
	return map[string]refusal{
		"size":               {strings.Repeat(" ", maxFileSize+1), 1, "at most 16 MiB"},
		"entries":            {"x-a: [" + strings.Repeat("a,", maxEntries) + "]", 1, "at most 1000000 keys"},
		"applications":       {"applications:\n" + repeat(maxApplications+1, "  a%[1]d:\n"), maxApplications + 2, "at most 20000"},
		"aliases":            {"x-0: &a0 [a]\n" + repeat(60, "x-%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n"), 0, "aliases expanded"},
		"merges":             {"x-0: &a0 {a: b}\n" + repeat(40, "x-%[2]d: &a%[2]d {<<: [*a%[1]d, *a%[1]d]}\n"), 0, "aliases expanded"},
		"aliased text":       {"x-a: &a " + strings.Repeat("a", 1<<16) + "\nx-b: [" + strings.Repeat("*a,", 1100) + "]", 2, "64 MiB of text"},
		"alias chain":        {"x-0: &a0 {}\n" + repeat(200, "x-%[2]d: &a%[2]d {<<: *a%[1]d}\n"), 100, "nested at most 100"},
		"flow depth":         {strings.Repeat("[", 100_000), 1, "nested at most 100"},
		"block depth":        {strings.Repeat("- ", 100_000), 1, "nested at most 100"},
		"JSON depth":         {`{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}", 1, "nested at most 100"},
		"ports":              {web("ports:\n" + repeat(maxPorts+1, "    - %[2]d\n")), maxPorts + 5, "at most 1000"},
		"storage":            {web("storage:\n" + repeat(maxStorage+1, "      a%[1]d:\n")), maxStorage + 5, "at most 100"},
		"variables":          {web("env:\n" + repeat(maxVariables+1, "      A%[1]d:\n")), maxVariables + 5, "at most 10000"},
		"filesystems":        {"applications:\n" + repeat(20, "  a%[1]d: {image: a, scale: 10000, storage: {a: }}\n"), 12, "the limit is 100000"},
		"storage entries":    {useEntry(hundredFilesystems, 1001), 1, "at most 100000 storage entries"},
		"aliased needs":      {useEntry(hundredNeeds+", "+hundredFilesystems, 6000), 0, "at most 1000000 keys and list items"},
		"aliased file names": {useEntry(deepFileNames, 6000), 0, "64 MiB of text"},
		"split words":        {useEntry(aliasedEntries["words"].keys, 21), 1, "at most 1000000 words"},
		"several limits":     {useEntry(deepFileNames+", "+hundredNeeds+", "+hundredFilesystems+", ports: ["+repeat(300, "%[2]d,")+"]", 1000), 1, "several size limits"},
		"digits":             {web("storage: {a: {size: " + strings.Repeat("9", 100_000) + "}}"), 4, "at most 64 characters"},
	}
}

func TestPastEachLimitIsRefused(t *testing.T) {
	for name, r := range pastLimits() {
		t.Run(name, r.check)
	}
}

func TestTheMostApplicationsCanShareDefaults(t *testing.T) {
	m := parse(t, "x-a: &a {image: a, scale: 10000}\napplications:\n"+repeat(maxApplications, "  a%[1]d: *a\n"))
	assert.Len(t, m.Applications, maxApplications)
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(fullFile(f)))
	normalised, err := fullModel().MarshalJSON()
	require.NoError(f, err)
	f.Add(bytes.ReplaceAll(normalised, []byte(redacted), []byte("x")))
	for _, group := range refusals {
		for _, r := range group {
			f.Add([]byte(r.text))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Parse(data, testConfig)
		if err != nil {
			require.ErrorIs(t, err, errors.NotValid)
			require.Regexp(t, `^line [1-9]\d*: [^\n]+$`, err.Error())
			return
		}
		for i := range m.Applications {
			app := &m.Applications[i]
			require.NoError(t, app.Spec.Validate())
			if app.Exposure != nil {
				require.NoError(t, app.Exposure.Validate())
			}
			app.Spec.SecretEnv, app.Spec.SecretFiles, app.Spec.Pull = nil, nil, state.Credentials{}
			if app.Spec.Operator != nil {
				app.Spec.Operator.SecretEnv = nil
			}
		}
		normalised, err := m.MarshalJSON()
		require.NoError(t, err)
		require.Equal(t, m, parse(t, string(normalised)))
	})
}

func BenchmarkParse10000Applications(b *testing.B) {
	text := []byte("applications:\n" + repeat(10_000, `  web%[1]d:
    command: [sh, -c, 'exec httpd -p "$PORT"']
    env: {GREETING: hello}
    ports: [8080/tcp]
    storage:
      data: {size: 64MiB, path: /data}
    expose: {port: %[2]d}
`))
	for b.Loop() {
		_, err := Parse(text, testConfig)
		require.NoError(b, err)
	}
}

func BenchmarkRefuse(b *testing.B) {
	for name, r := range pastLimits() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := Parse([]byte(r.text), testConfig)
				require.Error(b, err)
			}
		})
	}
}
