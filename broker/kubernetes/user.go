package kubernetes

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
)

// This file says who a pod runs as.

const (
	// firstUnprivilegedPort is Linux's default.
	firstUnprivilegedPort = 1024
	unprivilegedPorts     = "net.ipv4.ip_unprivileged_port_start"
)

// addUser comes after the host's hook, so that a spec's own user overrides the host's,
// and the containers that the host adds are restricted too.
func addUser(pod *corev1.PodSpec, user *state.User, version templateVersion) {
	if user == nil {
		return
	}
	pod.SecurityContext = cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
	security := pod.SecurityContext
	security.RunAsUser, security.RunAsGroup = new(int64(user.UID)), new(int64(user.GID))
	if own := mainContainer(pod).SecurityContext; own != nil {
		own.RunAsUser, own.RunAsGroup = nil, nil
	}
	if user.UID == 0 {
		return
	}
	// By default each mount would walk a volume and make all in it writable by the
	// group, which is slow, and which PostgreSQL refuses.
	security.FSGroupChangePolicy = cmp.Or(security.FSGroupChangePolicy, new(corev1.FSGroupChangeOnRootMismatch))
	security.FSGroup = cmp.Or(security.FSGroup, new(int64(user.GID)))
	// Linux refuses to execute a file whose effective capabilities exceed the bounding set.
	// This is the only capability that the restricted standard lets a container add.
	if main := mainContainer(pod); version >= templateV2 {
		main.SecurityContext = cmp.Or(main.SecurityContext, &corev1.SecurityContext{})
		main.SecurityContext.Capabilities = cmp.Or(main.SecurityContext.Capabilities, &corev1.Capabilities{
			Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_BIND_SERVICE"},
		})
	}
	restrict(pod)
}

// restrict fills in what the restricted Pod Security Standard asks for, where nothing
// is set. The pod must name a user other than root.
func restrict(pod *corev1.PodSpec) {
	security := pod.SecurityContext
	security.RunAsNonRoot = cmp.Or(security.RunAsNonRoot, new(true))
	security.SeccompProfile = cmp.Or(security.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			own := cmp.Or(containers[i].SecurityContext, &corev1.SecurityContext{})
			if own.Privileged == nil || !*own.Privileged {
				own.AllowPrivilegeEscalation = cmp.Or(own.AllowPrivilegeEscalation, new(false))
				own.Capabilities = cmp.Or(own.Capabilities, &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}})
			}
			containers[i].SecurityContext = own
		}
	}

	lowest := int32(firstUnprivilegedPort)
	for _, port := range mainContainer(pod).Ports {
		lowest = min(lowest, port.ContainerPort)
	}
	// A capability would not do: a program that is not root loses it when it starts.
	if lowest < firstUnprivilegedPort && !pod.HostNetwork && !slices.ContainsFunc(security.Sysctls, func(s corev1.Sysctl) bool { return s.Name == unprivilegedPorts }) {
		security.Sysctls = append(security.Sysctls, corev1.Sysctl{Name: unprivilegedPorts, Value: strconv.Itoa(int(lowest))})
	}
}
