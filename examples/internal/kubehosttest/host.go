//go:build linux || darwin

// Package kubehosttest starts the built examples/kubernetes on a test cluster, in
// a namespace of its own and with only the permissions in its rbac.yaml. It works from
// any package whose TestMain calls [Main].
package kubehosttest

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/kubetest"
)

const example = "github.com/chandler-go/chandler/examples/kubernetes"

var (
	program = hosttest.Program{Package: example}
	static  = hosttest.Program{Package: example, Static: true}
)

// Main runs the tests, and then removes the built programs.
func Main(m *testing.M) {
	defer static.Remove()
	program.Main(m)
}

// Host is a place to run the example, again and again. Each run finds its cluster
// and namespace through $KUBECONFIG, so Start needs no flags.
type Host struct {
	*hosttest.Host
	// Cluster is nil for a host from [Offline]. Its Requests do not count the host's.
	Cluster *kubetest.Cluster
	// Kubeconfig is the path in $KUBECONFIG.
	Kubeconfig string

	t testing.TB
}

// New returns a host that is not running, and has no model file yet. Without a
// test cluster it skips the test.
func New(t testing.TB) *Host {
	t.Helper()
	cluster := kubetest.New(t)
	h := Offline(t)
	h.Cluster = cluster
	// The server is on this machine, where no call lands as much as a minute late.
	h.StartFlags = []string{"-settle", "5s"}
	h.WriteKubeconfig(cluster.Rest, cluster.Namespace)
	return h
}

// Offline is New with no cluster, and so with no kubeconfig yet.
func Offline(t testing.TB) *Host {
	t.Helper()
	h := &Host{Host: program.New(t), t: t}
	h.Patience, h.Kubeconfig = kubetest.Patience, filepath.Join(h.Dir, "kubeconfig")
	h.Env = append(h.Env, "KUBECONFIG="+h.Kubeconfig)
	return h
}

// WriteKubeconfig gives later runs the server, CA and token of config. Its one
// context is "test", with a namespace unless that is empty.
func (h *Host) WriteKubeconfig(config *rest.Config, namespace string) {
	h.t.Helper()
	require.NoError(h.t, clientcmd.WriteToFile(api.Config{
		Clusters: map[string]*api.Cluster{"test": {
			Server: config.Host, TLSServerName: config.ServerName, InsecureSkipTLSVerify: config.Insecure,
			CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData,
		}},
		AuthInfos:      map[string]*api.AuthInfo{"test": {Token: config.BearerToken}},
		Contexts:       map[string]*api.Context{"test": {Cluster: "test", AuthInfo: "test", Namespace: namespace}},
		CurrentContext: "test",
	}, h.Kubeconfig))
}

// AgentFlags have the host run its model's agent, which logs in at the same
// address on each run. They need a cluster with pods.
func (h *Host) AgentFlags() []string {
	h.t.Helper()
	return []string{"-login", h.Cluster.NodeIP() + ":0", "-agent-image", h.Image()}
}
