package modelfile

import (
	"cmp"
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// DefaultName is the name of a model whose file gives none.
const DefaultName = "default"

// Model is what a model file asks for.
type Model struct {
	// Name is [DefaultName] if the file gives none.
	Name string
	// Applications are ready for [store.Store.SetApplications]. They are sorted by
	// name, and each has a Spec. Empty lists and maps are nil, and protocols are
	// filled in, so files that mean the same give deeply equal values.
	Applications []store.Application
}

// Parse reads a model from YAML or JSON, which is in UTF-8, or in UTF-16 with a
// byte-order mark. An error in data has the kind NotValid and reads "line N: cause".
func Parse(data []byte, c Config) (Model, error) {
	if err := c.Validate(); err != nil {
		return Model{}, err
	}
	text, err := decodeText(data)
	if err != nil {
		return Model{}, err
	}
	root, size, err := readTree(text)
	if err != nil {
		return Model{}, err
	}
	m, err := c.model(&value{node: root, line: root.Line, totals: &totals{extent: size}})
	if err != nil {
		return Model{}, hideSecrets(root, err)
	}
	return m, nil
}

const removeAll = `to remove every application, write "applications: {}"`

func (c Config) modelKeys(m *Model) []field {
	return []field{
		key("model", &m.Name, plain(modelName)),
		key("applications", &m.Applications, codec[[]store.Application]{c.applications, c.printApplications}).
			alwaysPrinted().requiredIf(true, removeAll),
	}
}

func (c Config) model(v *value) (Model, error) {
	if v.node.Kind != yaml.MappingNode {
		return Model{}, v.errorf(`the file must be a mapping with the keys "model" and "applications"`)
	}
	if err := v.checkTotals(); err != nil {
		return Model{}, err
	}
	m := Model{Name: DefaultName}
	err := v.fields(c.modelKeys(&m))
	return m, err
}

func modelName(v *value) (string, error) {
	name, err := setting(v)
	if err != nil {
		return "", err
	}
	const anyUUID = "00000000-0000-4000-8000-000000000000"
	if err := (state.Model{Name: name, UUID: anyUUID, ControllerUUID: anyUUID}).Validate(); err != nil {
		return "", errorf(v.line, "%v", err)
	}
	return name, nil
}

func (c Config) applications(v *value) ([]store.Application, error) {
	if v.isNull() {
		// This is also how a file looks when it was cut short.
		return nil, v.errorf("has no value; %s", removeAll)
	}
	entries, err := v.entriesUpTo(maxApplications)
	if len(entries) == 0 || err != nil {
		return nil, err
	}
	apps := make([]store.Application, len(entries))
	for i, entry := range entries {
		if err := state.ValidateApplicationName(entry.key); err != nil {
			return nil, errorf(entry.line, "%v", err)
		}
		if apps[i], err = c.application(entry); err != nil {
			return nil, err
		}
	}
	if err := checkWholeModel(apps, entries); err != nil {
		return nil, err
	}
	slices.SortFunc(apps, func(a, b store.Application) int { return cmp.Compare(a.Name, b.Name) })
	return apps, nil
}

// checkWholeModel applies the store's rules for a whole model. It blames a need that cannot
// be met, or the entry of the first application that goes past a limit.
func checkWholeModel(apps []store.Application, entries []*value) error {
	err := store.ValidateApplications(apps)
	if need, ok := errors.AsType[*store.NeedError](err); ok {
		return blameNeed(need, entries)
	} else if err == nil {
		return nil
	}
	// Each application is valid alone, so only the count of filesystems can be at fault.
	index := 0
	for filesystemCount := 0; index < len(apps)-1; index++ {
		if filesystemCount += len(apps[index].Spec.Storage) * apps[index].Scale; filesystemCount > store.MaxFilesystems {
			break
		}
	}
	return errorf(entries[index].line, "%v", err)
}

func (c Config) printApplications(apps []store.Application) any {
	printed := make(map[string]object, len(apps))
	for _, app := range apps {
		app.Spec = cmp.Or(app.Spec, new(state.Spec))
		printed[app.Name] = printFields(c.applicationKeys(&app))
	}
	return printed
}
