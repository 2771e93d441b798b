package store

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// ListRows returns the rows themselves, not copies, with the JSON that each has now.
func (s *Store) ListRows() map[any]string {
	all := map[any]string{}
	addRows(all, getApps(s).Table)
	addRows(all, getTables(s).Storage.Table)
	addRows(all, getTables(s).Released.Table)
	return all
}

func addRows[V any](all map[any]string, table *db.Table[state.UID, V]) {
	for _, row := range table.All() {
		text, err := json.Marshal(row)
		if err != nil {
			panic(err)
		}
		all[row] = string(text)
	}
}

// ListIndexes returns all indexes, which can be compared deeply.
func (s *Store) ListIndexes() []any {
	t := getTables(s)
	return []any{
		t.Applications.Names, t.Applications.Dependants, t.Resources.Names, t.Resources.ByOwner, t.Storage.Names,
		t.Storage.ByOwner, t.Storage.ByProviderID, t.Applications.Importing, t.Storage.Slots, t.Storage.Importers, t.Released.ByProviderID, t.Released.ByApplication,
		t.Engine.NeededBy,
	}
}

// ConfirmAll does what the provisioners of a new run would, if nothing had changed. It makes no commit.
func (s *Store) ConfirmAll() {
	if err := s.session.Write(context.Background(), func() error {
		for key := range getTables(s).Engine.Marks.All() {
			getTables(s).Engine.Marks.Put(key, nil)
		}
		return nil
	}); err != nil {
		panic(err)
	}
}

// CountStaleReports lets a test check that no mark is leaked.
func (s *Store) CountStaleReports() (count int) {
	s.session.Peek(func() { count = getTables(s).Engine.Marks.Len() })
	return count
}

// DescribeContents returns every stored record, and the indexes that have no pointers.
func (s *Store) DescribeContents() (contents string) {
	records, err := s.session.Snapshot(context.Background())
	s.session.Peek(func() {
		t := getTables(s)
		contents = fmt.Sprintf("%s %v %v", records, err, []any{
			t.Applications.Names, t.Storage.Names, t.Released.ByProviderID, len(t.Storage.Slots), len(t.Storage.Importers), len(t.Released.ByApplication),
		})
	})
	return contents
}

// OpenWithKind is OpenBackend with one more kind of record, which declare adds.
func OpenWithKind(b backend.Backend, declare func(*record.Engine, db.Session)) (*Store, error) {
	return open(context.Background(), Config{}, func(s *Store) (bool, error) {
		declare(getTables(s).Engine, s.session)
		return s.session.Open(b)
	})
}

var (
	OpenBackend = openBackend
	OpenShared  = openShared
)
