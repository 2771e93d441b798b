//go:build linux || darwin

package main

import (
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
)

var (
	agentFlags = []string{"-agent-image", "localhost/none:1", "-login", "127.0.0.1:0", "-advertise", "host.invalid:17070"}
	loginLine  = regexp.MustCompile(`login API: (\S+)\n`)
)

// database returns a URL with no password, which later runs have in their environment.
func database(t *testing.T, h *kubehosttest.Host, server *pgtest.Server) string {
	u, err := url.Parse(server.Database(t))
	require.NoError(t, err)
	u.User = url.User(pgtest.Role)
	h.Env = append(h.Env, "PGPASSWORD="+server.Password)
	return u.String()
}

func TestBadStateIsRefusedAndShowsNoPassword(t *testing.T) {
	t.Parallel()
	h := kubehosttest.Offline(t)
	h.WriteModel(nothing)
	h.WriteKubeconfig(outOfOrder(t), "")
	down := "postgres://me:hush@" + hosttest.FreePort(t).String() + "/chandler"
	for _, c := range []struct {
		args  []string
		code  int
		cause string
	}{
		{append(h.Flags(), "-state", down), 1, "connection refused"},
		{append(h.Flags(), "-state", "postgres://me:hush@[/chandler"), 1, "URL"},
		{append(h.Flags(), down), 2, "goes after -state"},
		{append(h.Flags(), "-state", down, "-agent-image", "a", "-login", "127.0.0.1:0", "-advertise", "a.invalid"), 2, "give a port"},
		{[]string{"backup", "-state", down, "backup"}, 1, "connection refused"},
		{[]string{"backup", "-data", h.DataDir, down}, 2, "goes after -state"},
	} {
		result := h.Run(c.args...)
		refused(t, result, c.code, c.cause)
		assert.NotContains(t, result.Stdout+result.Stderr, "hush")
	}
	assert.NoDirExists(t, h.DataDir)
}

func TestFailoverOutageAndMovesOfTheStateChangeNoApplication(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	countRequests(t, h)
	c, server := h.Cluster, pgtest.New(t, "fsync=off")
	shared := []string{"-state", database(t, h, server)}
	h.WriteModel(header + `
  web: {image: localhost/none:1, ports: [8080], secret-env: {KEY: hush}, expose: {hostname: shop.invalid}}
  db: {image: localhost/none:1, storage: {data: {size: 1MiB}}}
`)
	start := func(dir string, flags ...string) *hosttest.Running {
		h.DataDir = filepath.Join(h.Dir, dir)
		return h.Start(slices.Concat(agentFlags, flags)...)
	}
	command := func(args ...string) {
		result := h.Run(args...)
		require.Zero(t, result.Code, result.Stderr)
	}
	// Readiness says that each provisioner has confirmed its records in this term.
	leads := func(r *hosttest.Running) {
		r.WaitStatus("it leads, and is ready", func(s host.Status) bool {
			return s.Leader && s.NotReady == "" && len(s.Applications) == 2 && !strings.Contains(s.Operator.Message, "provisioner")
		})
	}

	onFile := start("file")
	leads(onFile)
	waitForObjects(t, c,
		"deployments/web", "services/web", "secrets/web--env", "secrets/web--env-DIGEST", "ingresses/web--exposed", "statefulsets/db", "services/db--units", "persistentvolumeclaims/data",
		"deployments/chandler--model-operator", "services/chandler--model-operator", "secrets/chandler--model-operator", "serviceaccounts/chandler--model-operator",
	)
	secret, err := c.Admin.CoreV1().Secrets(c.Namespace).Get(t.Context(), "chandler--model-operator", metav1.GetOptions{})
	require.NoError(t, err)
	confPath := filepath.Join(h.Dir, "agent.conf")
	require.NoError(t, os.WriteFile(confPath, secret.Data["agent.conf"], 0o600))
	conf, err := agentconf.Read(confPath)
	require.NoError(t, err)
	takesLogins := func(r *hosttest.Running) {
		require.NoError(t, login.AsAgent(t.Context(), conf, r.WaitOutput(loginLine)[1]))
	}
	command("backup", "-data", h.DataDir, "first")
	onFile.Stop(syscall.SIGTERM)
	writes := c.Requests.Writes()
	require.NotEmpty(t, writes)

	refused(t, h.Run(append(h.Flags(), shared...)...), 1, "with the backup and restore commands")
	command("restore", shared[0], shared[1], "first")
	assert.Equal(t, 1, h.Run("restore", shared[0], shared[1], "first").Code)
	a := start("a", shared...)
	leads(a)
	refused(t, h.Run(append(h.Flags(), shared...)...), 1, "a -data of its own")
	b := start("b", shared...)
	assert.False(t, b.Status().Leader)
	takesLogins(b)
	assert.True(t, a.Status().Operator.Authenticated)
	takesLogins(a)

	a.Kill()
	leads(b)
	takesLogins(b)

	server.Stop()
	b.WaitStatus("it has stood down, and says why", func(s host.Status) bool { return !s.Leader && strings.Contains(s.NotReady, "database") })
	assert.Contains(t, b.Page(), "the database is unavailable")
	require.NoError(t, server.Resume())
	leads(b)

	command("backup", shared[0], shared[1], "-model", h.ModelPath, "second")
	assert.NotContains(t, b.Stop(syscall.SIGTERM).Stdout, "will start again")
	command("restore", "-data", h.DataDir, "second")
	onFile = start("b")
	leads(onFile)
	takesLogins(onFile)
	onFile.Stop(syscall.SIGTERM)
	// Each of the two restored States has recorded that it owns the model.
	takeovers := c.Requests.Writes()[len(writes):]
	require.Len(t, takeovers, 2)
	assert.Regexp(t, "^POST .*/secrets", takeovers[0])
	assert.Regexp(t, "^PATCH .*/secrets/chandler--state-", takeovers[1])

	for _, flags := range [][]string{{"-data", filepath.Join(h.Dir, "file")}, {"-data", filepath.Join(h.Dir, "a"), shared[0], shared[1]}} {
		result := h.Run(append(h.Flags(), flags...)...)
		assert.Equal(t, 1, result.Code)
		assert.Contains(t, result.Stderr, "belongs to a State that was restored from a backup")
	}
	assert.Len(t, c.Requests.Writes(), len(writes)+2)
}

func TestManifestForTwoReplicasIsValid(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	manifest, err := os.Open("replicas.yaml")
	require.NoError(t, err)
	defer func() { _ = manifest.Close() }()
	var args []string
	for decoder := yaml.NewYAMLToJSONDecoder(manifest); ; {
		var object unstructured.Unstructured
		if err = decoder.Decode(&object); err != nil {
			break
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err := h.Cluster.Dynamic.Resource(resource).Namespace(h.Cluster.Namespace).
			Create(t.Context(), &object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
		require.NoError(t, err)
		if containers, found, _ := unstructured.NestedSlice(object.Object, "spec", "template", "spec", "containers"); found {
			args, _, _ = unstructured.NestedStringSlice(containers[0].(map[string]any), "args")
		}
	}
	require.ErrorIs(t, err, io.EOF)
	require.NotEmpty(t, args)
	h.WriteModel(nothing)
	result := h.Run(append(args, "-check", "-model", h.ModelPath)...)
	assert.Zero(t, result.Code, result.Stderr)
}
