package layout_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/chandler-go/chandler/"

// pkg is a package of the module. Paths inside the module are relative to it.
type pkg struct {
	path string
	// imports are direct, and deps all that it builds in. Neither covers tests.
	imports, deps []string
}

func (p pkg) isTestSupport() bool {
	return strings.HasSuffix(p.path, "test") || under(p.path, "internal/test")
}

// under reports whether path is one of roots, or below one.
func under(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

var (
	provisioners = []string{"units", "storage", "firewall", "modeloperator"}
	modelHelpers = []string{"internal/provisioner", "internal/features", "internal/storehooks"}
	concrete     = []string{"broker/local", "broker/kubernetes", "state/store", "state/boltstore", "state/pgstore", "storage/rootfs", "storage/tmpfs", "storage/loop", "storage/ext4"}
)

// rules say, for a package, which of its dependencies are forbidden.
var rules = map[string]func(p pkg, dep string) bool{
	"workers know nothing of applications": func(p pkg, dep string) bool {
		return under(p.path, "worker") && (under(dep, "state", "broker", "github.com/juju/names") || under(dep, provisioners...))
	},
	"records and requests are values only": func(p pkg, dep string) bool {
		return (p.path == "state" || p.path == "broker") && (under(dep, "worker") || under(dep, provisioners...) || under(dep, concrete...))
	},
	"provisioners import neither each other nor a real broker or store": func(p pkg, dep string) bool {
		return slices.Contains(provisioners, p.path) && (slices.Contains(provisioners, dep) || under(dep, concrete...))
	},
	"the parts of the Kubernetes broker import only kube and podinfo of it": func(p pkg, dep string) bool {
		const internal = "broker/kubernetes/internal"
		return under(p.path, internal) && under(dep, "broker/kubernetes") && !under(dep, internal+"/kube", internal+"/podinfo")
	},
	"only the Kubernetes broker and crdstate need k8s.io": func(p pkg, dep string) bool {
		return under(dep, "k8s.io", "sigs.k8s.io") && !strings.Contains(p.path, "kube") && !under(p.path, "state/crdstate", "examples/operator")
	},
	"crdstate links no typed client, informer, broker or store": func(p pkg, dep string) bool {
		return under(p.path, "state/crdstate", "examples/operator") &&
			(under(dep, "k8s.io/api", "k8s.io/client-go/kubernetes", "k8s.io/client-go/tools/cache") || under(dep, concrete...))
	},
	"only boltstore needs bbolt": func(p pkg, dep string) bool {
		return under(dep, "go.etcd.io/bbolt") && !under(p.path, "state/boltstore", "examples")
	},
	"only pgstore needs pgx": func(p pkg, dep string) bool {
		return under(dep, "github.com/jackc") && !under(p.path, "state/pgstore", "internal/test/pgtest", "internal/test/manual", "examples")
	},
	"only an example needs a Redis client": func(p pkg, dep string) bool {
		return under(dep, "github.com/redis") && p.path != "examples/tenants"
	},
	"only the metrics packages need Prometheus": func(p pkg, dep string) bool {
		return under(dep, "github.com/prometheus") && !under(p.path, "worker/metrics", "state/metrics", "internal/test/manual", "internal/test/scaling", "examples")
	},
	"only provision/tracing needs OpenTelemetry": func(p pkg, dep string) bool {
		return under(dep, "go.opentelemetry.io") && p.path != "provision/tracing"
	},
	"only test support needs testify": func(p pkg, dep string) bool {
		return under(dep, "github.com/stretchr/testify") && !p.isTestSupport()
	},
	"only test support uses internal/test": func(p pkg, dep string) bool {
		return under(dep, "internal/test") && !p.isTestSupport()
	},
	"internal helpers import nothing above worker": func(p pkg, dep string) bool {
		return under(p.path, "internal") && !under(p.path, "internal/test") && !under(p.path, modelHelpers...) && !strings.Contains(dep, ".") && !under(dep, "internal", "worker")
	},
	"internal helpers of the model import only its values": func(p pkg, dep string) bool {
		return under(p.path, modelHelpers...) && !strings.Contains(dep, ".") && !under(dep, "internal", "worker") && dep != "state" && dep != "broker"
	},
	"db knows no kind of record, and record no application": func(p pkg, dep string) bool {
		layers := []string{"state/store/internal/db", "state/store/internal/record", "state/store/internal/rules", "state/store"}
		return slices.Contains(layers, p.path) && slices.Index(layers, dep) > slices.Index(layers, p.path)
	},
	"the engine knows no provisioner, store or cloud": func(p pkg, dep string) bool {
		return under(p.path, "provision") && (under(dep, provisioners...) || under(dep, concrete...))
	},
	"only modelfile, agentconf and the pod patches need a YAML parser": func(p pkg, dep string) bool {
		return under(dep, "go.yaml.in") && slices.Contains(p.imports, dep) && !under(p.path, "state/modelfile", "modeloperator/agentconf", "broker/kubernetes", "examples")
	},
	"examples use only the exported API": func(p pkg, dep string) bool {
		return under(p.path, "examples") && !strings.HasSuffix(p.path, "test") && under(dep, "internal") && slices.Contains(p.imports, dep)
	},
}

func TestImportsPointOneWay(t *testing.T) {
	for _, goos := range []string{"linux", "darwin"} {
		for _, p := range list(t, goos) {
			for rule, forbids := range rules {
				for _, dep := range p.deps {
					assert.False(t, forbids(p, dep), "%s: on %s, %s depends on %s", rule, goos, p.path, dep)
				}
			}
		}
	}
}

// A program that only supervises workers does not link an HTTP server.
func TestWorkerDoesNotImportHTTP(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"worker").Output()
	require.NoError(t, err)
	deps := strings.Fields(string(out))
	require.Contains(t, deps, "context")
	require.NotContains(t, deps, "net/http")
}

// A provisioner that started a loop, or named a hold on a record, would be a second
// copy of the protocol.
func TestProvisionersLeaveTheProtocolToTheEngine(t *testing.T) {
	protocol := regexp.MustCompile(`reconcile\.New\(|reconcile\.Config\[|\.(Hold|Lift)(Workload|Firewall|Storage|ModelOperator)(Hold)?\(`)
	for _, p := range list(t, "linux") {
		if !slices.Contains(provisioners, p.path) {
			continue
		}
		assert.Contains(t, p.imports, "provision", p.path)
		files, err := filepath.Glob(filepath.Join("../../..", p.path, "*.go"))
		require.NoError(t, err)
		for _, file := range files {
			// records.go is the adapter through which the engine holds.
			if !strings.HasSuffix(file, "_test.go") && filepath.Base(file) != "records.go" {
				code, err := os.ReadFile(file)
				require.NoError(t, err)
				assert.Empty(t, protocol.FindString(string(code)), file)
			}
		}
	}
}

func list(t *testing.T, goos string) []pkg {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, module+"...")
	cmd.Env = append(os.Environ(), "GOOS="+goos)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)

	// The standard library has an internal of its own.
	ours := func(list string) (paths []string) {
		for path := range strings.FieldsSeq(list) {
			if first, _, _ := strings.Cut(path, "/"); strings.Contains(first, ".") {
				paths = append(paths, strings.TrimPrefix(path, module))
			}
		}
		return paths
	}
	var packages []pkg
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(line, "|")
		packages = append(packages, pkg{path: strings.TrimPrefix(fields[0], module), imports: ours(fields[1]), deps: ours(fields[2])})
	}
	require.True(t, slices.ContainsFunc(packages, func(p pkg) bool {
		return p.path == "units" && slices.Contains(p.deps, "worker/reconcile")
	}), "the listing is not being read as it should")
	return packages
}
