package modelfile

import (
	"cmp"

	"github.com/chandler-go/chandler/state"
)

func (c Config) filesystemKeys(name string, s *state.StorageSpec) []field {
	// Each check covers only its own key, since the other keys' values may be large.
	check := func(v *value, part state.StorageSpec) error { return v.check(storagePart(name, part)) }
	return []field{
		key("provider", &s.Provider, plain(setting)).alwaysPrinted().requiredIf(c.DefaultProvider == "", "name one of the host's storage providers").
			then(func(v *value) error { return check(v, state.StorageSpec{Provider: s.Provider}) }),
		key("size", &s.Size, stringer(size)).alwaysPrinted().requiredIf(c.DefaultSize == 0, "give one, such as 1GiB"),
		key("path", &s.Path, plain(setting)).
			then(func(v *value) error { return check(v, state.StorageSpec{Path: s.Path}) }),
		key("read-only", &s.ReadOnly, plain(boolean)).alwaysPrinted(),
		key("on-remove", &s.OnRemove, codec[state.Removal]{removal, printRemoval}).alwaysPrinted(),
		key("volume-backed", &s.VolumeBacked, plain(boolean)).alwaysPrinted(),
		key("attributes", &s.Attributes, plain(textMap)).
			then(func(v *value) error { return check(v, state.StorageSpec{Attributes: s.Attributes}) }),
		key("import", &s.Import, plain(imports)).
			then(func(v *value) error { return check(v, state.StorageSpec{Import: s.Import}) }),
	}
}

// storageNames returns entries with only the names of s's, for the checks of other keys.
func storageNames(s *state.Spec) map[string]state.StorageSpec {
	names := make(map[string]state.StorageSpec, len(s.Storage))
	for name := range s.Storage {
		names[name] = state.StorageSpec{Provider: "any"}
	}
	return names
}

func (c Config) storage(v *value) (map[string]state.StorageSpec, error) {
	entries, err := v.entriesUpTo(maxStorage)
	if len(entries) == 0 || err != nil {
		return nil, err
	}
	v.totals.storageEntries += len(entries)
	if err := v.checkTotals(); err != nil {
		return nil, err
	}
	all := make(map[string]state.StorageSpec, len(entries))
	for _, entry := range entries {
		s := state.StorageSpec{Provider: c.DefaultProvider, Size: c.DefaultSize, OnRemove: state.Keep}
		if err := entry.check(storagePart(entry.key, s)); err != nil {
			return nil, err
		}
		if err := entry.fields(c.filesystemKeys(entry.key, &s)); err != nil {
			return nil, err
		}
		all[entry.key] = s
	}
	// Two entries may have one path.
	return all, v.check(state.Spec{Storage: all})
}

func (c Config) printStorage(all map[string]state.StorageSpec) any {
	printed := make(map[string]object, len(all))
	for name, s := range all {
		printed[name] = printFields(c.filesystemKeys(name, &s))
	}
	return printed
}

func printRemoval(r state.Removal) any { return cmp.Or(r, state.Keep) }

func removal(v *value) (state.Removal, error) {
	text, err := token(v)
	if r := state.Removal(text); err != nil || r == state.Keep || r == state.Destroy {
		return r, err
	}
	return "", v.mustBe("keep or destroy")
}

// imports reads one ID, or a list in which an empty entry means new storage.
func imports(v *value) ([]state.ProviderID, error) {
	return listOf(v, func(item *value) (state.ProviderID, error) {
		if item.isNull() {
			return "", nil
		}
		id, err := verbatim(item)
		return state.ProviderID(id), err
	})
}
