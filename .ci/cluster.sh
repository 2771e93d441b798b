#!/bin/bash
# Runs COMMAND against a throwaway Kubernetes cluster, then removes the cluster.
#
#   KUBE_BIN=DIR cluster.sh control-plane|node -- COMMAND...
#
# control-plane  etcd, API server and controller manager on 127.0.0.1. Any user.
#                Pods are created but never run. Needs etcd, openssl, iproute2.
# node           Adds scheduler, containerd, kubelet and kube-proxy, so pods run.
#                The cluster and COMMAND share private namespaces with no way
#                out (fetch modules first) and an empty /run, /var/lib and
#                /var/log. Needs root, cgroup v1, containerd 1.x, runc, iptables,
#                conntrack, containernetworking-plugins, busybox-static and coredns,
#                which answers pods for the domain cluster.local.
#
#                It also has the Gateway API, from the definitions in the folder
#                KUBE_GATEWAY_CRDS, and Traefik as ingress and gateway controller.
#
# KUBE_BIN holds kubectl, kubelet, traefik and the kube-* programs. If KUBE_LOGS
# names a folder, the daemons' logs are kept there. COMMAND gets KUBECONFIG and the
# CHANDLER_TEST_* variables that internal/test/kubetest reads, and its exit status is
# this script's. kube-test, beside it, installs all this and runs the tests.
set -euo pipefail

node_ip=10.200.0.1
lb_net=10.201.0.0/24 # for tests to put in a LoadBalancer Service's status
pod_net=10.244.0.0/24
service_net=10.96.0.0/16
image=localhost/busybox:test
gates=
daemons=()

say() { echo "cluster.sh: $*" >&2; }
die() { say "$*"; exit 1; }

# start PROGRAM ARG... runs a daemon that dies with this shell, even on SIGKILL.
start() {
	(cd "$dir" && exec setsid setpriv --pdeathsig KILL "$@") &>"$logs/$1.log" &
	daemons+=($!)
}

# start_pausable PROGRAM ARG... is start for a daemon that is down for as long as
# the file $dir/paused exists.
start_pausable() {
	(cd "$dir" && exec setsid setpriv --pdeathsig KILL bash -c '
		while :; do
			setpriv --pdeathsig KILL "$@" &
			until [[ -e paused ]]; do kill -0 $! || exit; sleep 0.2; done
			kill -KILL $!; wait
			while [[ -e paused ]]; do sleep 0.2; done
		done' - "$@") &>"$logs/$1.log" &
	daemons+=($!)
}

# await COMMAND... retries for three minutes, or until a daemon has died.
await() {
	local deadline=$((SECONDS + 180)) pid
	until "$@" &>/dev/null; do
		for pid in "${daemons[@]}"; do kill -0 "$pid" 2>/dev/null || deadline=0; done
		((SECONDS < deadline)) || { tail -n 8 "$logs"/*.log >&2; die "gave up on: $*"; }
		sleep 0.2
	done
}

# control_plane ADDRESS PORT [API SERVER FLAG...]
control_plane() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >"$dir/tokens"
	# One throwaway key serves TLS and signs service account tokens.
	openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test \
		-addext "subjectAltName=IP:$1,IP:${service_net%.*}.1" \
		-keyout "$dir/key" -out "$dir/cert" 2>"$logs/openssl.log"
	cat >"$KUBECONFIG" <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: test, cluster: {server: "https://$1:$2", certificate-authority: cert}}]
		users: [{name: admin, user: {token: "$token"}}]
		contexts: [{name: test, context: {cluster: test, user: admin}}]
		current-context: test
	END
	# etcd wants host:port even for Unix sockets; these are files in $dir.
	start etcd --data-dir=etcd --listen-peer-urls=unix://peer:0 \
		--listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0
	await test -S "$dir/etcd:0"
	start_pausable kube-apiserver --etcd-servers="unix://$dir/etcd:0" \
		--bind-address="$1" --advertise-address="$1" --secure-port="$2" \
		--tls-cert-file=cert --tls-private-key-file=key \
		--token-auth-file=tokens --authorization-mode=RBAC \
		--service-account-issuer=test --service-account-key-file=key \
		--service-account-signing-key-file=key \
		--service-cluster-ip-range="$service_net" --feature-gates="$gates" "${@:3}"
	await kubectl get --raw /readyz
	start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false \
		--secure-port=0 --root-ca-file=cert --service-account-private-key-file=key --feature-gates="$gates" \
		--flex-volume-plugin-dir=flex --kube-api-qps=200 --kube-api-burst=400 --pvclaimbinder-sync-period=2s
	export CHANDLER_TEST_KUBECONFIG=$KUBECONFIG CHANDLER_TEST_PAUSE_FILE=$dir/paused
}

# isolate furnishes the new namespaces.
isolate() {
	local path options setting
	hostname node
	for path in /run /var/lib /var/log; do mount -n -t tmpfs -o mode=755 tmpfs "$path"; done

	# A fresh /sys shows our own interfaces, and our cgroup as each hierarchy's root.
	mount -t sysfs -o ro sysfs /sys
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while read -r path options _; do
		mkdir "$path"
		mount -t cgroup -o "$options" cgroup "$path"
	done <"$dir/cgroups"

	# Only net.* belongs to this namespace, so the rest is made read-only. The
	# kubelet insists on six machine-wide values and is shown plain files instead.
	mount --bind -o ro /proc/sys /proc/sys
	mount --bind /proc/sys/net /proc/sys/net
	mount -o remount,bind,rw /proc/sys/net
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"/run/${setting##*/}"
		mount --bind "/run/${setting##*/}" "/proc/sys/${setting%=*}"
	done
	mount --make-rshared / # already cut off from the machine's mounts by unshare

	# Service addresses need some route before iptables gets to rewrite them.
	ip link set lo up
	ip link add cni0 address 02:00:00:00:00:01 up type bridge
	ip address add "$node_ip/32" dev lo
	ip route add "$service_net" dev cni0 src "$node_ip"
	ip route add "$lb_net" dev cni0 src "$node_ip"
}

# busybox_image TAG SIGNAL [PROGRAM] loads an image with that STOPSIGNAL, and
# without that program. The plain one also serves as the pause image.
busybox_image() (
	cd "$(mktemp -d -p "$dir")"
	mkdir -p root/{bin,tmp}
	chmod 1777 root/tmp
	cp /bin/busybox root/bin/
	root/bin/busybox --install root/bin
	[[ ! ${3:-} ]] || rm "root/bin/$3"
	tar -C root -cf layer.tar .
	cat >config.json <<-END
		{"os": "linux", "architecture": "$(dpkg --print-architecture)",
		 "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"], "StopSignal": "$2"},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c-64)"]}}
	END
	echo '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["'"$1"'"]}]' >manifest.json
	tar -cf image.tar manifest.json config.json layer.tar
	await ctr -n k8s.io images import image.tar
)

# name_server answers for Services, at an address that only this network namespace has.
name_server() {
	cat >"$dir/Corefile" <<-END
		. {
		  bind $node_ip
		  kubernetes cluster.local {
		    kubeconfig $KUBECONFIG test
		    noendpoints
		  }
		}
	END
	start coredns -conf Corefile
}

node() {
	mkdir "$dir/cni"
	cat >"$dir/cni/pods.conflist" <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
		  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
		  "ipam": {"type": "host-local", "subnet": "$pod_net"}}]}
	END
	cat >"$dir/containerd.toml" <<-END
		version = 2
		root = "$dir/containerd"
		disabled_plugins = ["io.containerd.internal.v1.opt"] # would create /opt/containerd
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "$image"
		restrict_oom_score_adj = true # for a root without CAP_SYS_RESOURCE
		cni = {bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni"}
	END
	# The image cannot be pulled again, so a full disk must not collect it.
	cat >"$dir/kubelet.yaml" <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		cgroupDriver: cgroupfs
		failCgroupV1: false
		failSwapOn: false
		oomScoreAdj: 0
		resolvConf: ""
		clusterDNS: [$node_ip]
		clusterDomain: cluster.local
		volumePluginDir: $dir/flex
		imageGCHighThresholdPercent: 100
		evictionHard: {memory.available: 100Mi}
		nodeStatusUpdateFrequency: 1s
		syncFrequency: 5s
		volumeStatsAggPeriod: 2s
	END
	start containerd --config=containerd.toml
	busybox_image "$image" SIGTERM
	busybox_image "$image-no-shell" SIGTERM sh
	busybox_image "$image-stopsignal-quit" SIGQUIT
	control_plane "$node_ip" 6443 --kubelet-preferred-address-types=InternalIP
	name_server
	start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
	start kubelet --kubeconfig="$KUBECONFIG" --config=kubelet.yaml --node-ip="$node_ip" --root-dir="$dir/kubelet"
	await kubectl wait --for=condition=Ready --timeout=5s node/node
	start kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr="$pod_net" \
		--conntrack-max-per-core=0 --oom-score-adj=0
	await eval 'iptables -t nat -S KUBE-SERVICES | grep default/kubernetes'
	await busybox nslookup -type=a kubernetes.default.svc.cluster.local "$node_ip"
	await eval 'kubectl get node/node -o "jsonpath=[{.spec.taints}]" | grep -Fx "[]"'
	export CHANDLER_TEST_NODE_IP=$node_ip CHANDLER_TEST_IMAGE=$image
	export CHANDLER_TEST_IMPORT_IMAGE="ctr -n k8s.io images import"
}

# router serves every Ingress, and every HTTPRoute of the Gateway default/web.
router() {
	kubectl create -f "$KUBE_GATEWAY_CRDS" &>"$logs/gateway.log"
	await kubectl wait --for=condition=Established --timeout=5s crd --all
	cat >"$dir/gateway.yaml" <<-END
		apiVersion: gateway.networking.k8s.io/v1
		kind: GatewayClass
		metadata: {name: traefik}
		spec: {controllerName: traefik.io/gateway-controller}
		---
		apiVersion: gateway.networking.k8s.io/v1
		kind: Gateway
		metadata: {name: web, namespace: default}
		spec:
		  gatewayClassName: traefik
		  listeners: [{name: web, protocol: HTTP, port: 8000, allowedRoutes: {namespaces: {from: All}}}]
	END
	await kubectl apply -f "$dir/gateway.yaml"
	start traefik --global.checknewversion=false --global.sendanonymoususage=false \
		--entrypoints.web.address=127.0.0.1:8000 --providers.providersthrottleduration=200ms \
		--providers.kubernetesingress --providers.kubernetesingress.ingressendpoint.ip=127.0.0.1 \
		--providers.kubernetesgateway --providers.kubernetesgateway.statusaddress.ip=127.0.0.1
	await kubectl wait --for=condition=Programmed --timeout=5s gateway/web
	export CHANDLER_TEST_ROUTER=127.0.0.1:8000
}

# make_cgroups adds a child of our own cgroup to each hierarchy, so the caller's
# limits still hold, and lists mount point, options and child in $dir/cgroups.
make_cgroups() {
	local controllers own path child
	while IFS=: read -r _ controllers own; do
		[[ $controllers ]] || continue
		path=$(findmnt -nf -t cgroup -O "$controllers" -o TARGET) || continue
		child=$path${own%/}/${dir##*/}
		mkdir "$child"
		echo "$path $controllers $child" >>"$dir/cgroups"
		# With the default weight all eight daemons and the pods would compete as one process,
		# and on a busy machine the kubelet would lag by minutes.
		if [[ ,$controllers, == *,cpu,* ]]; then
			echo $((8 * 1024)) >"$child/cpu.shares"
		fi
		if [[ $controllers == *cpuset* ]]; then
			cat "$child/../cpuset.cpus" >"$child/cpuset.cpus"
			cat "$child/../cpuset.mems" >"$child/cpuset.mems"
		fi
	done </proc/self/cgroup
}

clean_up() {
	local child
	set +e
	trap '' INT TERM HUP
	{ kill -KILL "${daemons[@]}" ${job:+"$job"}; wait; } 2>/dev/null
	daemons=()
	while read -r _ _ child; do
		await find "$child" -depth -type d -delete # busy until the last process is gone
	done <"$dir/cgroups"
	rm -rf "$dir"
}

# run COMMAND... waits in a way that lets signals through, and keeps stdin.
run() {
	local status=0
	setpriv --pdeathsig KILL "$@" <&0 &
	job=$!
	wait "$job" || status=$?
	job=
	return "$status"
}

[[ $# -ge 3 && $2 == -- && $1 =~ ^(control-plane|node|_inside)$ ]] ||
	die "usage: KUBE_BIN=DIR cluster.sh control-plane|node -- COMMAND..."
[[ -x ${KUBE_BIN:-}/kube-apiserver ]] || die "set KUBE_BIN to the folder with kube-apiserver"
tier=$1
shift 2
PATH=$(realpath "$KUBE_BIN"):$PATH:/usr/sbin

if [[ $tier == _inside ]]; then
	dir=${KUBECONFIG%/*}
else
	dir=$(mktemp -d -t kube.XXXXXX)
	: >"$dir/cgroups"
	trap clean_up EXIT
fi
logs=$(realpath -m "${KUBE_LOGS:-$dir}")
mkdir -p "$logs"
export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/cache

case $tier in
control-plane)
	gates=MaxUnavailableStatefulSet=true # as in early 1.35; the node has it off
	while port=$((20000 + RANDOM % 10000)); [[ $(ss -Htan "sport = :$port") ]]; do :; done
	control_plane 127.0.0.1 "$port" --endpoint-reconciler-type=none
	;;
node)
	((EUID == 0)) || die "node needs root"
	[[ -d /sys/fs/cgroup/memory ]] || die "node needs cgroup v1"
	make_cgroups
	# The inner shell is pid 1: when it ends, the kernel ends the whole cluster.
	run bash -ec 'while read -r _ _ child; do echo $$ >"$child/cgroup.procs"; done <"$0"; exec "$@"' \
		"$dir/cgroups" unshare --net --mount --pid --uts --ipc --cgroup --mount-proc --kill-child \
		bash "$0" _inside -- "$@"
	exit
	;;
_inside)
	(($$ == 1)) || die "_inside is not for direct use"
	isolate
	node
	router
	;;
esac
await kubectl get serviceaccount default # pods are refused until it exists
say "ready after ${SECONDS}s"
run "$@"
