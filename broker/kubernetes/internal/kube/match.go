package kube

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// listKeys has the lists that the server merges, where others may add entries of
// their own, and the fields that identify an entry. Every other list is replaced
// as a whole.
var listKeys = map[string][]string{
	"containers": {"name"}, "initContainers": {"name"}, "env": {"name"}, "volumes": {"name"}, "imagePullSecrets": {"name"},
	"ports": {"port", "containerPort", "protocol"}, "volumeMounts": {"mountPath"}, "volumeDevices": {"devicePath"},
	"hostAliases": {"ip"}, "topologySpreadConstraints": {"topologyKey", "whenUnsatisfiable"},
}

// matches reports whether have has every field that want does.
func (k *Kind[T]) matches(want Fields, have T) bool {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(have)
	if err != nil {
		return false
	}
	for name, value := range want {
		// A decoded object does not say what kind it is.
		if name != "kind" && name != "apiVersion" && !contains(name, fields[name], value) {
			return false
		}
	}
	for _, path := range k.Exact {
		wanted, _, _ := unstructured.NestedFieldNoCopy(want, strings.Split(path, ".")...)
		actual, _, _ := unstructured.NestedFieldNoCopy(fields, strings.Split(path, ".")...)
		if !contains("", wanted, actual) {
			return false
		}
	}
	return true
}

// contains compares the JSON values of the named field. The number zero is the same
// as none, since that is how the server returns a node port that is closed. Any
// other empty value that JSON keeps differs from its default, and must be there.
func contains(name string, have, want any) bool {
	switch want := want.(type) {
	case Fields:
		fields, present := have.(Fields)
		for name, value := range want {
			if !contains(name, fields[name], value) {
				return false
			}
		}
		return present
	case []any:
		list, _ := have.([]any)
		if listKeys[name] == nil {
			return slices.EqualFunc(list, want, func(h, w any) bool { return contains("", h, w) })
		}
		return !slices.ContainsFunc(want, func(w any) bool {
			return !slices.ContainsFunc(list, func(h any) bool { return contains("", h, w) })
		})
	case nil:
		return true
	}
	return have == want || have == nil && want == int64(0)
}

// dropNulls removes what an apply would take for a request to delete a field.
func dropNulls(value any) {
	switch value := value.(type) {
	case Fields:
		for name, field := range value {
			if field == nil {
				delete(value, name)
			}
			dropNulls(field)
		}
	case []any:
		for _, entry := range value {
			dropNulls(entry)
		}
	}
}
