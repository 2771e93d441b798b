package sim

import "github.com/chandler-go/chandler/internal/backend"

// stateFile keeps a store's records from one process to the next, with no disk to wait for.
type stateFile struct {
	revision backend.Revision
	records  map[recordKey]string
}

type recordKey struct {
	kind backend.Kind
	id   string
}

func (f *stateFile) Load(each func(backend.Record) error) (backend.Revision, error) {
	for key, value := range f.records {
		if err := each(backend.Record{Kind: key.kind, ID: key.id, Value: []byte(value)}); err != nil {
			return 0, err
		}
	}
	return f.revision, nil
}

func (f *stateFile) Commit(expected backend.Revision, changes []backend.Record) error {
	if expected != f.revision {
		return backend.ErrConflict
	}
	if f.revision++; f.records == nil {
		f.records = map[recordKey]string{}
	}
	for _, r := range changes {
		if key := (recordKey{r.Kind, r.ID}); r.Value == nil {
			delete(f.records, key)
		} else {
			f.records[key] = string(r.Value)
		}
	}
	return nil
}

func (*stateFile) Close() error { return nil }
