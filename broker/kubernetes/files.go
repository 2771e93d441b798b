package kubernetes

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
)

// This file gives a unit its files, through a revision Secret. Plain files are in it too:
// that needs no permission to ConfigMaps.

const (
	filesPath   = "/chandler/files"
	filesVolume = "chandler-files"

	readableByAll   = 0o444
	readableByGroup = 0o440
)

// textsOf returns all of a spec's files, by name.
func textsOf(spec state.Spec) map[string]string {
	texts := make(map[string]string, len(spec.Files)+len(spec.SecretFiles))
	maps.Copy(texts, spec.Files)
	for name, text := range spec.SecretFiles {
		texts[name] = text.Reveal()
	}
	return texts
}

// addFiles takes the expanded spec.
func (p *plan) addFiles(spec state.Spec) {
	data, texts := map[string][]byte{}, textsOf(spec)
	source := &corev1.SecretVolumeSource{SecretName: p.Application.Name + suffixFiles, DefaultMode: new(int32(readableByAll))}
	p.addRevisionSecret(source.SecretName, data)
	for i, name := range slices.Sorted(maps.Keys(texts)) {
		item := corev1.KeyToPath{Key: strconv.Itoa(i), Path: name} // A key can hold few characters.
		// Without a user in the spec, nothing says whose the file should be.
		if _, secret := spec.SecretFiles[name]; secret && spec.User != nil {
			item.Mode = new(int32(readableByGroup))
		}
		source.Items, data[item.Key] = append(source.Items, item), []byte(texts[name])
	}
	pod, main := &p.units.Spec, mainContainer(&p.units.Spec)
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: filesVolume, VolumeSource: corev1.VolumeSource{Secret: source}})
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: filesVolume, MountPath: filesPath, ReadOnly: true})
}
