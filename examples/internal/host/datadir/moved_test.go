package datadir

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
)

func TestOnlyWhatLooksLikeTheSameModelIsRefused(t *testing.T) {
	const (
		shop    = "model: shop\napplications: {web: {image: 'web:1'}}\n"
		unnamed = "applications: {web: {image: 'hub:5000/web:1', command: [serve]}}\n"
	)
	key, err := store.NewKey(make([]byte, 32))
	require.NoError(t, err)
	keys := []store.Key{key}
	for name, c := range map[string]struct {
		stored, file string
		// keepsOriginal leaves the directory's own model file at its path.
		keepsOriginal, hasOtherLocation, isRefused bool
		storedKeys, keys                           []store.Key
	}{
		"moved":                     {stored: shop, file: shop, isRefused: true},
		"moved with its key":        {stored: shop, file: shop, storedKeys: keys, keys: keys, isRefused: true},
		"beside an encrypted model": {stored: shop, file: shop, storedKeys: keys, keepsOriginal: true},
		"moved without its key":     {stored: shop, file: shop, storedKeys: keys},
		"moved and edited":          {stored: shop, file: "model: shop\napplications: {web: {image: new}, db: {image: db}}\n", isRefused: true},
		"copied":                    {stored: shop, file: shop + "# a copy\n", keepsOriginal: true, isRefused: true},
		"unnamed, with a new tag":   {stored: unnamed, file: "applications: {web: {image: 'hub:5000/web:2', command: [serve]}}\n", isRefused: true},
		"a variant beside it":       {stored: shop, file: "model: shop\napplications: {web: {image: 'web:1', scale: 2}}\n", keepsOriginal: true},
		"another name":              {stored: shop, file: "model: blog\napplications: {web: {image: 'web:1'}}\n"},
		"other applications":        {stored: shop, file: "model: shop\napplications: {db: {image: 'web:1'}}\n"},
		"unnamed, of another image": {stored: unnamed, file: "applications: {web: {image: 'hub:5000/blog:1', command: [serve]}}\n"},
		"unnamed, of other command": {stored: unnamed, file: "applications: {web: {image: 'hub:5000/web:1', command: [blog]}}\n"},
		"in another location":       {stored: shop, file: shop, hasOtherLocation: true},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			parse := func(text string) modelfile.Model {
				model, err := modelfile.Parse([]byte(text), ModelDefaults)
				require.NoError(t, err)
				return model
			}
			old, own := filepath.Join(root, "old"), filepath.Join(root, "own.yaml")
			s, err := Config{Keys: c.storedKeys}.openStore(old, store.Config{Model: state.Model{Name: parse(c.stored).Name}})
			require.NoError(t, err)
			defer func() { require.NoError(t, s.Close()) }()
			require.NoError(t, s.SetApplications(t.Context(), parse(c.stored).Applications))
			require.NoError(t, localMachine.pin(old))
			require.NoError(t, os.WriteFile(filepath.Join(old, "chandler-origin.json"), fmt.Appendf(nil, `{"file": %q}`, own), 0o600))
			if c.keepsOriginal {
				require.NoError(t, os.WriteFile(own, []byte(c.stored), 0o600))
			}
			require.NoError(t, os.Mkdir(filepath.Join(root, "damaged"), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, "damaged", stateFile), nil, 0o600))

			location := localMachine
			if c.hasOtherLocation {
				location = Location{Name: "a cluster"}
			}
			err = checkNotMoved(location, filepath.Join(root, "new"), filepath.Join(root, "new.yaml"), parse(c.file), c.keys...)
			if c.isRefused {
				require.ErrorContains(t, err, "-data "+old)
			} else if c.storedKeys != nil && !c.keepsOriginal {
				require.ErrorIs(t, err, store.ErrKeyRequired)
			} else {
				require.NoError(t, err)
			}
		})
	}
}
