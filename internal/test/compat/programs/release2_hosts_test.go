package programs

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
)

// requireExit runs a command of the host, and returns its output.
func (h exampleHost) requireExit(t *testing.T, expectedStatus int, args ...string) string {
	t.Helper()
	status, output := h.run(t, args...)
	require.Equal(t, expectedStatus, status, "%v: %s", args, output)
	return output
}

const stackModel = `
model: shop
applications:
  migrate: {job: true, command: [echo, migrated]}
  web:
    command: [chandler-example, serve]
    needs: [migrate]
    env: {GREETING: hello}
    ports: [8080]
    storage: {data: {size: 64MiB}}
`

func TestLocalHostTakesItsCommands(t *testing.T) {
	t.Parallel()
	host := buildHost(t, "local")
	model, data, backup := filepath.Join(host.home, "m.yaml"), filepath.Join(host.home, "data"), filepath.Join(host.home, "shop.backup")
	writeModel(t, model, stackModel)
	host.requireExit(t, 1, "status", "-data", data)
	host.requireExit(t, 2, "pause", "-data", data)

	require.True(t, t.Run("while it runs", func(t *testing.T) {
		url := host.serve(t, "-model", model, "-data", data, "-allow-host", "proxy.test")
		converged(t, url, func(s hostStatus) bool { return len(s.Applications) == 2 })
		require.Regexp(t, `web +active +1/1`, host.requireExit(t, 0, "status", "-data", data, "-wait", "-timeout", "30s", "-all"))
		require.Contains(t, host.requireExit(t, 0, "logs", "-data", data, "migrate", "-tail", "all"), "migrated")
		host.requireExit(t, 0, "logs", "-data", data, "web", "-unit", "web-0", "-tail", "10")

		next, nextText := filepath.Join(host.home, "new.yaml"), strings.Replace(stackModel, "hello", "howdy", 1)
		writeModel(t, next, strings.Replace(stackModel, "64MiB", "1MiB", 1))
		host.requireExit(t, 1, "plan", "-data", data, next)
		writeModel(t, next, nextText)
		require.Regexp(t, `restart +web +env`, host.requireExit(t, 0, "plan", "-data", data, next))

		host.requireExit(t, 0, "pause", "-data", data, "web")
		host.requireExit(t, 1, "restart", "-data", data, "web")
		writeModel(t, model, nextText)
		var body string
		waitUntil(t, "a pending edit", func() bool {
			_, body = get(url + "/status.json")
			return strings.Contains(body, `"pending"`)
		})
		requireWithin(t, decode(t, `{
			"leader": true, "converged": false, "notConverged": null,
			"applications": {
				"migrate": {"job": true, "status": "active", "message": "succeeded"},
				"web": {"paused": true, "pending": true, "needs": ["migrate"], "units": [{"restarts": 0}]}
			}
		}`), decode(t, body), "status")
		host.requireExit(t, 0, "resume", "-data", data, "web")
		host.requireExit(t, 0, "restart", "-data", data, "migrate")
		host.requireExit(t, 0, "status", "-data", data, "-wait")

		code, body := get(url + "/metrics")
		require.Equal(t, http.StatusOK, code)
		require.Contains(t, body, `chandler_applications{status="active"} 2`)
		require.Contains(t, body, "chandler_host_dropped_lines_total")
		host.requireExit(t, 0, "backup", "-data", data, backup)
	}))

	restored := filepath.Join(host.home, "restored")
	host.requireExit(t, 0, "restore", "-data", restored, backup)
	require.FileExists(t, filepath.Join(restored, "state.db"))
	host.requireExit(t, 1, "restore", "-data", restored, backup)

	require.NoError(t, os.Remove(filepath.Join(data, "state.db")))
	output := host.requireExit(t, 1, "-model", model, "-data", data, "-listen", fmt.Sprint("127.0.0.1:", freePort(t)))
	uuid := regexp.MustCompile(`recover .* ([0-9a-f-]{36})`).FindStringSubmatch(output)
	require.NotNil(t, uuid, output)
	require.Contains(t, host.requireExit(t, 0, "recover", "-model", model, "-data", data, uuid[1]), "import: web-data-0-")
}

func TestKubernetesHostMovesAModelThroughPostgreSQL(t *testing.T) {
	t.Parallel()
	url, host, api := startPostgreSQL(t), buildHost(t, "kubernetes"), newAPIServer(t)
	model := filepath.Join(host.home, "m.yaml")
	writeModel(t, model, "model: shop\napplications: {web: {image: web}}\n")
	backup := filepath.Join(host.home, "shop.backup")
	backupText, _ := backUpShop(t)
	require.NoError(t, os.WriteFile(backup, []byte(backupText), 0o600))
	host.requireExit(t, 0, "restore", "-state", url, backup)

	routes := host.serve(t, "-kubeconfig", api.writeKubeconfig(t), "-context", "stub", "-namespace", "shop", "-model", model, "-data", filepath.Join(host.home, "a"),
		"-state", url, "-repin", "-cluster-domain", "cluster.local", "-settle", "1s")
	waitUntil(t, "the replica to lead", func() bool {
		var status struct {
			Leader     bool
			LeaderName string
		}
		_, body := get(routes + "/status.json")
		return json.Unmarshal([]byte(body), &status) == nil && status.Leader && status.LeaderName != ""
	})

	host.requireExit(t, 0, "backup", "-state", url, "-model", model, backup)
	host.requireExit(t, 0, "restore", "-data", filepath.Join(host.home, "new"), backup)
	require.FileExists(t, filepath.Join(host.home, "new", "state.db"))
}

func TestModelEncodesAsTheNormalisedJSON(t *testing.T) {
	model := must(modelfile.Parse(must(modelfile.ReadFile("testdata/stack.yaml")), modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB}))
	requireWithin(t, decode(t, string(must(os.ReadFile("testdata/stack.json")))), decode(t, string(must(json.Marshal(model)))), "stack")
}

func TestWritersSeesAFileThatIsOpenForWriting(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.yaml")
	writeModel(t, path, "applications: {}\n")
	writers := modelfile.WatchWriters(path)
	defer writers.Close()
	require.IsType(t, &modelfile.Writers{}, writers)

	file := must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0))
	must(file.WriteString("model: shop\n"))
	require.Error(t, writers.Check())
	require.NoError(t, file.Close())
	waitUntil(t, "no writer", func() bool { return writers.Check() == nil })
}

// The release's local host wrote testdata/release2-host. The fixture leaves out the
// logs and login-api, which has a private key.
func TestLocalHostContinuesInAReleasedDataDirectory(t *testing.T) {
	t.Parallel()
	host := buildHost(t, "local")
	require.NoError(t, os.CopyFS(host.home, os.DirFS("testdata/release2-host")))
	data := filepath.Join(host.home, "data")
	findFile := func(pattern string) string {
		matches := must(filepath.Glob(filepath.Join(data, pattern)))
		require.Len(t, matches, 1, pattern)
		return matches[0]
	}
	readPassword := func() string {
		return must(agentconf.Read(findFile("local-broker/agents/*/agent.conf"))).Password().Reveal()
	}
	password := readPassword()

	url := host.serve(t, "-model", filepath.Join(host.home, "model.yaml"), "-data", data)
	status := converged(t, url, func(s hostStatus) bool { return len(s.Applications) == 3 })
	require.Empty(t, status.ModelError)
	require.Len(t, status.Filesystems, 2)
	require.Equal(t, "migrated\n", string(must(os.ReadFile(findFile("storage/migrate-log-*/runs")))), "the job does not run again")
	require.FileExists(t, findFile("storage/db-data-*/visits"))
	require.Equal(t, password, readPassword())
	require.Regexp(t, `db +active, paused`, host.requireExit(t, 0, "status", "-data", data))
}
