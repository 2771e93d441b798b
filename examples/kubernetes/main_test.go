//go:build linux || darwin

package main

import (
	"encoding/pem"
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
)

func TestMain(m *testing.M) { kubehosttest.Main(m) }

const (
	header  = "model: shop\napplications:\n"
	nothing = "model: shop\napplications: {}\n"
)

func refused(t *testing.T, result hosttest.Result, code int, cause string) {
	t.Helper()
	assert.Equal(t, code, result.Code, cause)
	assert.Regexp(t, `^chandler: .*`+cause+`.*\n$`, result.Stderr)
}

// serve returns the way to a server of the test's own.
func serve(t *testing.T, handler http.Handler) *rest.Config {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // A host that stops cuts handshakes short.
	server.StartTLS()
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL, BearerToken: "token"}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return config
}

// outOfOrder is a cluster for tests that need only its address.
func outOfOrder(t *testing.T) *rest.Config {
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
}

func TestFlagsReachTheBroker(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]kubernetes.Config{
		"":                              {},
		"-qps 2.5 -ingress-class nginx": {QPS: 2.5, IngressClass: "nginx"},
		"-cluster-domain k8s.example":   {ClusterDomain: "k8s.example"},
		"-settle 90s":                   {Settle: 90 * time.Second},
		"-gateway edge/web":             {Gateway: kubernetes.Gateway{Namespace: "edge", Name: "web"}},
		"-gateway edge/web -gateway in": {Gateway: kubernetes.Gateway{Name: "in"}},
	} {
		c, set := new(cluster), flag.NewFlagSet("", flag.ContinueOnError)
		c.flags(set)
		require.NoError(t, set.Parse(strings.Fields(args)))
		assert.Equal(t, want, c.config, args)
	}
}

func TestBadFlagsAreRefusedBeforeAnythingIsMade(t *testing.T) {
	t.Parallel()
	h := kubehosttest.Offline(t)
	h.WriteModel(nothing)
	h.WriteKubeconfig(outOfOrder(t), "")
	for args, cause := range map[string]string{
		"-qps 0":                          "must be a number from",
		"-qps NaN":                        "must be a number from",
		"-settle 0":                       "must be a positive duration",
		"-namespace Shop":                 "-namespace: a lowercase RFC 1123 label",
		"-namespace=":                     "-namespace: a lowercase",
		"-kubeconfig=":                    "must not be empty",
		"-gateway /web":                   "-gateway: namespace: ",
		"-gateway a/b/c":                  "-gateway: a lowercase",
		"-ingress-class a_b":              "-ingress-class: a lowercase",
		"-login 127.0.0.1:0":              "needs -agent-image",
		"-agent-image a":                  "needs -login",
		"-agent-image a -login [::1]:1":   "a pod cannot log in at",
		"-agent-image a -login 0.0.0.0:1": "a pod cannot log in at",
		"-agent-image a -login 127.0.0.1:0 -advertise a.invalid,localhost:1": "a pod cannot log in at localhost:1",
	} {
		refused(t, h.Run(append(h.Flags(), strings.Fields(args)...)...), 2, cause)
	}
	refused(t, h.Run(append(h.Flags(), "-kubeconfig", "missing")...), 1, "missing: no such file")
	refused(t, h.Run(append(h.Flags(), "-context", "other")...), 1, "other")
	h.WriteKubeconfig(outOfOrder(t), "Shop")
	refused(t, h.Run(h.Flags()...), 1, `namespace "Shop"`)
	require.NoError(t, os.WriteFile(h.Kubeconfig, []byte("["), 0o600))
	refused(t, h.Run(h.Flags()...), 1, "kubeconfig: ")
	require.NoError(t, os.Remove(h.Kubeconfig))
	refused(t, h.Run(h.Flags()...), 1, "no cluster is chosen in .*: give -kubeconfig")
	h.Env = append(h.Env, pullUserVariable+"=me", pullPasswordVariable+"=")
	refused(t, h.Run(append(h.Flags(), "-agent-image", "a", "-login", "127.0.0.1:0", "-advertise", "a.invalid")...), 2, "set both")
	assert.NoDirExists(t, h.DataDir)
}

func TestCheckNeedsNoCluster(t *testing.T) {
	t.Parallel()
	sample, err := filepath.Abs("model.yaml")
	require.NoError(t, err)
	result := kubehosttest.Offline(t).Run("-check", "-model", sample)
	assert.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stdout, `"model": "shop"`)
}

var whereLines = regexp.MustCompile(`with its data in (.*)\n.* running it in (.*)\n`)

// visit starts and stops a host, and returns its data directory and its place.
func visit(h *kubehosttest.Host, flags ...string) (dir, place string) {
	running := h.StartWith(append([]string{"-model", h.ModelPath, "-listen", "127.0.0.1:0"}, flags...)...)
	defer running.Stop(syscall.SIGTERM)
	match := running.WaitOutput(whereLines)
	return match[1], match[2]
}

func TestEachClusterAndNamespaceHasItsOwnDefaultDirectory(t *testing.T) {
	t.Parallel()
	h, first, second := kubehosttest.Offline(t), outOfOrder(t), outOfOrder(t)
	h.WriteModel(nothing)
	h.WriteKubeconfig(first, "shop")
	shop, place := visit(h)
	assert.Equal(t, `namespace "shop" of `+first.Host, place)
	other, place := visit(h, "-namespace", "other")
	assert.Equal(t, `namespace "other" of `+first.Host, place)
	assert.NotEqual(t, shop, other)

	// The same place, written another way, for another user, in the usual file.
	respelt := &rest.Config{Host: first.Host + "/", BearerToken: "another"}
	respelt.CAFile = filepath.Join(h.Dir, "ca")
	require.NoError(t, os.WriteFile(respelt.CAFile, first.CAData, 0o600))
	h.WriteKubeconfig(respelt, "")
	usual := filepath.Join(h.Dir, ".kube", "config")
	require.NoError(t, os.Mkdir(filepath.Dir(usual), 0o700))
	require.NoError(t, os.Rename(h.Kubeconfig, usual))

	h.WriteKubeconfig(second, "shop")
	elsewhere, _ := visit(h)
	assert.NotContains(t, []string{shop, other}, elsewhere)
	again, _ := visit(h, "-kubeconfig", usual, "-namespace", "shop")
	assert.Equal(t, shop, again)
	h.Env = append(h.Env, "KUBECONFIG=")
	_, place = visit(h)
	assert.Equal(t, `namespace "default" of `+first.Host, place)
}

func TestDataDirectoryRefusesASecondClusterOrNamespace(t *testing.T) {
	t.Parallel()
	h, first := kubehosttest.Offline(t), outOfOrder(t)
	h.WriteModel(nothing)
	h.WriteKubeconfig(first, "shop")
	h.Start().Stop(syscall.SIGTERM)
	refused(t, h.Run(append(h.Flags(), "-namespace", "other")...), 1, `belongs to namespace "shop" .* not to namespace "other"`)

	ca, err := agenttls.OpenAuthority(filepath.Join(h.Dir, "ca.pem"))
	require.NoError(t, err)
	sameAddress := rest.CopyConfig(first)
	sameAddress.CAData = []byte(ca.Cert())
	h.WriteKubeconfig(sameAddress, "shop")
	refused(t, h.Run(h.Flags()...), 1, "belongs to .*CA .* not to .*CA ")

	moved := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a refused cluster got a request") }))
	h.WriteKubeconfig(moved, "shop")
	pin := filepath.Join(h.DataDir, "place")
	refused(t, h.Run(h.Flags()...), 1, "not to .*"+moved.Host+".* delete "+regexp.QuoteMeta(pin))

	require.NoError(t, os.Remove(pin))
	h.WriteKubeconfig(outOfOrder(t), "shop")
	h.Start().Stop(syscall.SIGTERM)
	h.WriteKubeconfig(first, "shop")
	refused(t, h.Run(h.Flags()...), 1, "not to .*"+first.Host)
}

func TestRotateFindsTheHostOfItsClusterAndNamespace(t *testing.T) {
	t.Parallel()
	h := kubehosttest.Offline(t)
	h.WriteModel(nothing)
	h.WriteKubeconfig(outOfOrder(t), "")
	running := h.StartWith("-model", h.ModelPath, "-listen", "127.0.0.1:0", "-namespace", "shop",
		"-agent-image", "agent", "-login", "127.0.0.1:0", "-advertise", "host.invalid")
	running.WaitOutput(regexp.MustCompile("model operator: "))
	assert.Zero(t, h.Run("rotate", "-model", h.ModelPath, "-namespace", "shop").Code)
	refused(t, h.Run("rotate", "-model", h.ModelPath), 1, "no host has used")
	require.NoError(t, os.Remove(h.Kubeconfig))
	assert.Zero(t, h.Run("rotate", "-data", running.WaitOutput(whereLines)[1]).Code)
}

func TestHostWithNoAgentTakesCommandsOnLoopback(t *testing.T) {
	t.Parallel()
	h := kubehosttest.Offline(t)
	h.WriteModel("applications: {web: {image: web}}")
	h.WriteKubeconfig(outOfOrder(t), "shop")
	running := h.Start()
	running.WaitOutput(regexp.MustCompile(`(?s)login API: 127\.0\.0\.1:\d+\n.*applied `))
	h.Command("pause", "web")
	assert.Regexp(t, `(?s)web +\w+, paused .*has not converged`, h.Command("status"))
	assert.Equal(t, "no changes\n", h.Command("plan", h.ModelPath))
	h.CommandFails("this host runs no agent", "rotate")
	refused(t, h.Run("status"), 2, "give the running host's -model or -data")
}

func TestClusterThatIsDownAtTheStartShowsInStatus(t *testing.T) {
	t.Parallel()
	h := kubehosttest.Offline(t)
	h.WriteModel(header + "  web: {image: web}\n")
	h.WriteKubeconfig(&rest.Config{Host: "https://" + hosttest.FreePort(t).String()}, "")
	running := h.Start()
	waitForCause(t, running, "connection refused")
	running.Stop(syscall.SIGTERM)
}

// waitForCause waits until every route says why the cluster is of no use.
func waitForCause(t *testing.T, running *hosttest.Running, cause string) {
	t.Helper()
	status := running.WaitStatus("the status says "+cause, func(s host.Status) bool {
		return strings.Contains(s.NotReady, cause) && strings.Contains(s.Applications["web"].Message, cause)
	})
	assert.False(t, status.Converged)
	code, _ := running.Get("readyz")
	assert.Equal(t, http.StatusServiceUnavailable, code)
	code, _ = running.Get("healthz")
	assert.Equal(t, http.StatusOK, code)
	assert.Regexp(t, "Not ready: .*"+regexp.QuoteMeta(cause), running.Page())
}
