# Installs the programs that the checks need, once, under $CHANDLER_TOOLS.
# shellcheck shell=bash

CHANDLER_TOOLS=${CHANDLER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/chandler-tools}

# conda_env NAME PACKAGE... puts conda-forge packages on PATH. NAME must change
# when the packages do.
conda_env() {
	local prefix=$CHANDLER_TOOLS/$1
	if [[ ! -e $prefix/.complete ]]; then
		command -v micromamba >/dev/null || { echo "micromamba is needed to install: ${*:2}" >&2; return 1; }
		rm -rf "$prefix"
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >&2
		touch "$prefix/.complete"
	fi
	PATH=$prefix/bin:$PATH
}

# go_tool PACKAGE VERSION puts a Go program on PATH.
go_tool() {
	local bin=$CHANDLER_TOOLS/${1##*/}-$2-$(go env GOVERSION)/bin
	[[ -x $bin/${1##*/} ]] || GOBIN=$bin go install "$1@$2"
	PATH=$bin:$PATH
}

need_golangci_lint() {
	# Its cache is keyed by content but holds paths, so one that another checkout
	# filled reports findings in files that are not ours, or are gone.
	GOLANGCI_LINT_CACHE=$CHANDLER_TOOLS/lint-cache/$(pwd -P | cksum | cut -d' ' -f1)
	export GOLANGCI_LINT_CACHE
	# It is built from source, because it cannot analyze code for a newer Go than its own.
	go_tool github.com/golangci/golangci-lint/v2/cmd/golangci-lint v2.16.0
}

# need_debian PACKAGE... installs those that are missing, which takes root.
need_debian() {
	local package missing=()
	for package; do
		[[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || { echo "install these first: sudo apt-get install ${missing[*]}" >&2; return 1; }
	apt-get update --quiet >&2
	DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "${missing[@]}" >&2
}

# need_cluster control-plane|node installs what cluster.sh needs, and tells it where.
need_cluster() {
	local version=1.34.3 path=$PATH
	conda_env "kubernetes-$version" kubernetes-{server,node,client}=$version traefik=3.7.1
	export KUBE_BIN=$CHANDLER_TOOLS/kubernetes-$version/bin
	PATH=$path
	need_debian openssl iproute2
	if ((EUID == 0)); then
		need_debian etcd-server
	elif ! command -v etcd >/dev/null; then
		conda_env etcd etcd
	fi
	[[ $1 == node ]] || return 0
	need_debian containerd runc containernetworking-plugins iptables conntrack busybox-static
	conda_env coredns-1.8.4 coredns=1.8.4
	local module=sigs.k8s.io/gateway-api@v1.6.3
	(cd / && go mod download "$module")
	KUBE_GATEWAY_CRDS=$(go env GOMODCACHE)/$module/config/crd/standard
	export KUBE_GATEWAY_CRDS
}
