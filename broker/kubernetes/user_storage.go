package kubernetes

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/chandler-go/chandler/state"
)

// This file transfers the data in a unit's claims to a new user.
//
// For a new fsGroup the kubelet changes the group of every file, makes it writable by that
// group, and leaves its owner. Programs such as PostgreSQL refuse both. Only root can change an
// owner, and the restricted standard forbids root, so an init container replaces the data with a
// copy that it makes as the new user. Every later revision keeps that container, because a claim
// that is not in use may still have the earlier owner.

const transferName = "chandler-transfer"

// transferScript processes each top-level entry of the directories in its arguments. It can be
// killed at any point: an entry is replaced by renames, after its copy is on disk. If a copy
// fails, the entry stays as it is and the program starts.
const transferScript = `work=.chandler-transfer
clean_up() {
	for old in "$work"/old/* "$work"/old/.[!.]* "$work"/old/..?*; do
		[ -e "$old" ] || continue
		[ -e "./${old##*/}" ] || mv "$old" . || exit 1
	done
	[ ! -e "$work/old" ] || { rm -rf "$work/trash"; mv "$work/old" "$work/trash"; }
	[ ! -e "$work" ] || rm -rf "$work"
}
for root; do
	cd "$root" || exit 1
	clean_up
	for entry in ./* ./.[!.]* ./..?*; do
		if [ ! -e "$entry" ] || [ -L "$entry" ] || [ "$entry" = ./lost+found ] || [ "$entry" = "./$work" ]; then
			continue
		elif [ -O "$entry" ]; then
			case $(ls -ld "$entry") in ?????w??-*) chmod -R g=o "$entry" ;; esac
		else
			mkdir -p "$work/new" "$work/old" && cp -a "$entry" "$work/new/" && chmod -R g=o "$work/new/$entry" && sync &&
				mv "$entry" "$work/old/" && mv "$work/new/$entry" . && sync || echo "cannot transfer $root/$entry to the new user" >&2
			clean_up
		fi
	done
done
exit 0`

// planTransfer returns the plan of the same workload with the transfer, or nil if it cannot have one.
func (b *Broker) planTransfer(p *plan) *plan {
	user := p.Spec.User
	if user == nil || user.UID == 0 || len(p.claims) == 0 {
		return nil
	}
	transfer, err := b.plan(p.Workload)
	if err != nil {
		return nil
	}
	pod := &transfer.units.Spec
	main := mainContainer(pod).DeepCopy()
	container := corev1.Container{
		Name: transferName, Command: commandOf([]string{shell, "-c", transferScript, shell}),
		Image: main.Image, ImagePullPolicy: main.ImagePullPolicy, SecurityContext: main.SecurityContext, Resources: main.Resources,
	}
	for _, claim := range transfer.claims {
		path := "/chandler/transfer/" + claim.Name
		container.Command = append(container.Command, path)
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: claim.Name, MountPath: path})
	}
	pod.InitContainers = slices.Insert(pod.InitContainers, 0, container)
	// The new user can read the data only if the kubelet has seen another fsGroup, also when the GID stays.
	if *pod.SecurityContext.FSGroup == int64(user.GID) {
		pod.SecurityContext.FSGroup = new(int64(user.UID))
	}
	return transfer
}

// selectTransfer returns p, or its plan with the transfer if the data may have another owner.
// The choice is made once for each spec, when its rollout starts.
func (b *Broker) selectTransfer(p *plan) *plan {
	transfer := b.planTransfer(p)
	if transfer == nil {
		return p
	}
	pods := b.unitPods(p.owner)
	// An image without a shell runs with the data as the kubelet has left it.
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return hasTransferFailedToStart(pod, mainContainer(&p.units.Spec).Image) }) {
		return p
	}
	template, targetDigest := b.findTemplate(p.Application.Name)
	if plain, err := b.planVersion(p.Workload, p.version); err != nil || b.previewDigest(plain) == targetDigest {
		return p
	}
	hasImport := slices.ContainsFunc(slices.Collect(maps.Values(p.Spec.Storage)), func(entry state.StorageSpec) bool { return len(entry.Import) > 0 })
	if hasImport || template != nil && (hasTransfer(template) || !hasSameUser(template, &p.units.Spec)) ||
		slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return hasTransfer(&pod.Spec) }) {
		return transfer
	}
	return p
}

// matchTransfer returns stable, or its plan with the transfer if that is what the cluster has.
func (b *Broker) matchTransfer(stable *plan) *plan {
	if transfer := b.planTransfer(stable); transfer != nil && containsDigest(b.listTemplateAnnotations(stable.owner), b.previewDigest(transfer)) {
		return b.planTransfer(stable)
	}
	return stable
}

// findTemplate returns the pod template of an application's StatefulSet or Job, or nil, and the
// digest that this controller is rolling out.
func (b *Broker) findTemplate(name string) (template *corev1.PodSpec, targetDigest string) {
	if set, found := b.statefulSets.Cached(name); found {
		return &set.Spec.Template.Spec, cmp.Or(readRollout(set.Annotations).Digest, set.Spec.Template.Annotations[annotationSpec])
	}
	if job, found := b.jobs.Cached(name); found {
		return &job.Spec.Template.Spec, job.Spec.Template.Annotations[annotationSpec]
	}
	return nil, ""
}

func hasTransfer(pod *corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.InitContainers, func(container corev1.Container) bool { return container.Name == transferName })
}

func hasTransferFailedToStart(pod *corev1.Pod, image string) bool {
	return mainContainer(&pod.Spec).Image == image && slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == transferName && cannotExecute(status)
	})
}

func hasSameUser(a, b *corev1.PodSpec) bool {
	return a.SecurityContext != nil && b.SecurityContext != nil &&
		equality.Semantic.DeepEqual(a.SecurityContext.RunAsUser, b.SecurityContext.RunAsUser) &&
		equality.Semantic.DeepEqual(a.SecurityContext.RunAsGroup, b.SecurityContext.RunAsGroup)
}
