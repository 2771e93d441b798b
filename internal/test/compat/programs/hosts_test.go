package programs

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
)

// exampleHost is a built example host, with a home directory of its own.
type exampleHost struct{ path, home string }

// buildHost builds one of the tools that go.mod names.
func buildHost(t *testing.T, name string) exampleHost {
	build := exec.CommandContext(t.Context(), "go", "tool", "-n", "github.com/chandler-go/chandler/examples/"+name)
	build.Stderr = t.Output()
	return exampleHost{path: strings.TrimSpace(string(must(build.Output()))), home: t.TempDir()}
}

func (h exampleHost) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, h.path, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.home}
	return cmd
}

// run waits for the host to exit.
func (h exampleHost) run(t *testing.T, args ...string) (status int, output string) {
	cmd := h.command(within(t, waitTimeout), args...)
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, err)
	return cmd.ProcessState.ExitCode(), string(out)
}

// serve runs the host until the test ends, and returns the URL of its routes.
func (h exampleHost) serve(t *testing.T, args ...string) string {
	listen := fmt.Sprint("127.0.0.1:", freePort(t))
	cmd := h.command(t.Context(), append(args, "-listen", listen)...)
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, waitTimeout
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait()
		require.Zero(t, cmd.ProcessState.ExitCode())
	})
	return "http://" + listen
}

// hostStatus is /status.json.
type hostStatus struct {
	Model, NotReady, ModelError string
	Converged                   bool
	Applications                map[string]struct {
		Status    string
		Scale     int
		Endpoints []string
	}
	Filesystems []struct{ Name, ID, Status string }
	Operator    struct {
		APIAddresses  []string
		Authenticated bool
	}
}

// converged waits until the host has converged, and also meets a condition.
func converged(t *testing.T, url string, also func(hostStatus) bool) (status hostStatus) {
	t.Helper()
	waitUntil(t, "converged", func() bool {
		_, body := get(url + "/status.json")
		status = hostStatus{}
		return json.Unmarshal([]byte(body), &status) == nil && status.Converged && also(status)
	})
	return status
}

// writeModel renames a finished file into place.
func writeModel(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path+".new", []byte(text), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

// requireWithin fails unless got has each key of want. Values of want that are
// null stand for any value.
func requireWithin(t *testing.T, want, got any, path string) {
	t.Helper()
	switch want := want.(type) {
	case nil:
	case map[string]any:
		require.IsType(t, want, got, path)
		for key, value := range want {
			require.Contains(t, got, key, path)
			requireWithin(t, value, got.(map[string]any)[key], path+"."+key)
		}
	case []any:
		require.Len(t, got, len(want), path)
		for i, value := range want {
			requireWithin(t, value, got.([]any)[i], fmt.Sprint(path, ".", i))
		}
	default:
		require.Equal(t, want, got, path)
	}
}

func decode(t *testing.T, text string) (value any) {
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func TestLocalHostFollowsItsModelFile(t *testing.T) {
	t.Parallel()
	host, port := buildHost(t, "local"), freePort(t)
	model, data := filepath.Join(host.home, "m.yaml"), filepath.Join(host.home, "data")
	writeModel(t, model, fmt.Sprintf(`
model: shop
applications:
  web:
    command: [chandler-example, serve]
    env: {GREETING: howdy}
    ports: [8080]
    storage: {data: {size: 64MiB}}
    expose: {port: %d, from: [127.0.0.1]}
`, port))
	login := fmt.Sprint("127.0.0.1:", freePort(t))
	url := host.serve(t, "-model", model, "-data", data, "-bind", "127.0.0.1", "-login", login, "-advertise", "127.0.0.1", "-verbose")
	status := converged(t, url, func(s hostStatus) bool { return len(s.Applications) == 1 })
	_, body := get(url + "/status.json")
	requireWithin(t, decode(t, fmt.Sprintf(`{
		"model": "shop", "converged": true, "notReady": "", "modelError": "",
		"applications": {"web": {
			"status": "active", "message": "", "scale": 1, "endpoints": ["127.0.0.1:%d"],
			"units": [{"id": "web-0", "status": "running", "message": "", "address": null, "data": {"pid": null},
				"filesystems": [{"storage": "data", "id": null, "size": 67108864, "path": null, "readOnly": false, "status": "attached", "message": ""}]}]
		}},
		"filesystems": [{"name": "web/data/0", "application": "web", "storage": "data", "ordinal": 0, "provider": "rootfs", "id": null,
			"size": 67108864, "path": null, "status": "attached", "message": ""}],
		"operator": {"status": "running", "message": "", "address": null, "data": {"pid": null},
			"apiAddresses": [%q], "authenticated": true, "logins": null, "failedLogins": 0}
	}`, port, login)), decode(t, body), "status")
	_, body = get("http://" + status.Applications["web"].Endpoints[0])
	require.Contains(t, body, "howdy")
	for _, route := range []string{"/", "/workers.json", "/metrics", "/healthz", "/readyz"} {
		code, body := get(url + route)
		require.Equal(t, http.StatusOK, code, "%s: %s", route, body)
	}
	id := status.Filesystems[0].ID
	for _, file := range []string{
		"state.db", "place", "storage/" + id + "/visits", "local-broker/logs/web/web-0.log",
		"local-broker/logs/model-operator.log", "login-api/ca.pem", "login-api/contact.json",
	} {
		require.FileExists(t, filepath.Join(data, file))
	}
	require.Len(t, must(filepath.Glob(filepath.Join(data, "local-broker/agents/model-*/agent.conf"))), 1)

	exit, output := host.run(t, "-model", model, "-data", data, "-listen", fmt.Sprint("127.0.0.1:", freePort(t)))
	require.Equal(t, 1, exit, "one host uses a directory at a time: %s", output)
	for _, args := range [][]string{{"rotate", "-data", data}, {"advertise", "-data", data, "localhost"}} {
		exit, output = host.run(t, args...)
		require.Zero(t, exit, output)
	}
	writeModel(t, model, "applications:\n")
	status = converged(t, url, func(s hostStatus) bool { return s.ModelError != "" })
	require.Len(t, status.Applications, 1)
	require.Contains(t, status.Operator.APIAddresses[0], "localhost:")

	writeModel(t, model, "model: shop\napplications: {}\n")
	status = converged(t, url, func(s hostStatus) bool { return len(s.Applications) == 0 })
	require.Equal(t, []struct{ Name, ID, Status string }{{"web/data/0", id, "released"}}, status.Filesystems)
}

func TestKubernetesHostTakesItsFlags(t *testing.T) {
	t.Parallel()
	host, api := buildHost(t, "kubernetes"), newAPIServer(t)
	cluster := []string{"-kubeconfig", api.writeKubeconfig(t), "-context", "stub", "-namespace", "shop"}

	exit, output := host.run(t, cluster...)
	require.Equal(t, 2, exit, "there is no demo: %s", output)
	cluster = append(cluster, "-model", "testdata/kubernetes.yaml")
	exit, output = host.run(t, append(cluster, "-check")...)
	require.Zero(t, exit, output)

	host.serve(t, append(cluster,
		"-qps", "50", "-ingress-class", "traefik", "-gateway", "infra/edge",
		"-agent-image", "registry.example/chandler-example:1", "-login", fmt.Sprint("127.0.0.1:", freePort(t)), "-advertise", "192.0.2.10:17070",
	)...)
	require.Equal(t, "busybox:1.37", created[*appsv1.StatefulSet](t, api, "shop/statefulsets/web").Spec.Template.Spec.Containers[0].Image)
	require.DirExists(t, filepath.Join(host.home, ".local/state/chandler/kubernetes"))
	exit, output = host.run(t, append([]string{"rotate"}, cluster...)...)
	require.Zero(t, exit, output)
}
