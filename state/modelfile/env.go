package modelfile

import (
	"cmp"
	"sort"

	"github.com/chandler-go/chandler/state"
)

// secretEnv is for variables whose names must not be in env, which is read first.
func secretEnv(env *map[string]string) codec[map[string]state.Secret] {
	return plain(func(v *value) (map[string]state.Secret, error) {
		return mapOf(v, func(entry *value) (state.Secret, error) {
			// State's error would show the name, and TOKEN=value is a bad name.
			if entry.check(state.Spec{Env: map[string]string{entry.key: ""}}) != nil {
				return state.Secret{}, entry.errorf("name must be printable ASCII with no space or '='")
			}
			if _, taken := (*env)[entry.key]; taken {
				return state.Secret{}, entry.errorf("must not be in env too")
			}
			return secret(entry)
		})
	})
}

// variableSources returns the part of a spec that decides which variables the broker sets.
func variableSources(s *state.Spec) state.Spec {
	part := state.Spec{Ports: s.Ports, Storage: storageNames(s), Needs: s.Needs}
	if s.HasFiles() {
		part.Files = map[string]string{"any": ""}
	}
	return part
}

func checkEnv(v *value, s *state.Spec) error {
	return checkVariables(v, func(entries []*value) state.Spec {
		part := variableSources(s)
		part.Env = selectEntries(s.Env, entries)
		return part
	})
}

func checkSecretEnv(v *value, s *state.Spec) error {
	return checkVariables(v, func(entries []*value) state.Spec {
		part := variableSources(s)
		part.SecretEnv = selectEntries(s.SecretEnv, entries)
		return part
	})
}

// selectEntries returns the part of all that has the keys of entries.
func selectEntries[T any](all map[string]T, entries []*value) map[string]T {
	if len(entries) == len(all) {
		return all
	}
	selected := make(map[string]T, len(entries))
	for _, entry := range entries {
		selected[entry.key] = all[entry.key]
	}
	return selected
}

// checkVariables validates the variables of the mapping v, in the spec that makePart
// returns for them. It bisects to find the line of an invalid one, because each
// validation also covers the spec's ports, storage and needs.
func checkVariables(v *value, makePart func(entries []*value) state.Spec) error {
	entries, _ := v.entries() // The mapping has been read once.
	err := v.check(makePart(entries))
	if err == nil {
		return nil
	}
	first := sort.Search(len(entries), func(i int) bool { return validatePart(makePart(entries[:i+1])) != nil })
	if first == len(entries) {
		return err
	}
	// If the variable is valid alone, the total size is at fault.
	return cmp.Or(entries[first].check(makePart(entries[first:first+1])), err)
}
