package store

import (
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/schedule"
)

// tables are the tables of one model.
//
// Go compiles the methods of every generic type that a package can reach, again for that package. For
// these tables that takes seconds. So no field or method signature of an exported type may lead to them,
// and nor may an exported function that is generic or inlined. That is why core.tables is an interface,
// the accessors are not methods, and a few methods are go:noinline. A test in internal/test/layout checks it.
type tables struct {
	*rules.Model
	jobRecords *db.Table[string, schedule.Record]
	identities *db.Table[string, state.Identity]
}

func newTables(d *db.DB) *tables {
	return &tables{
		Model:      rules.NewModel(d),
		jobRecords: d.NewTable(db.Schema[string, schedule.Record]{Codec: db.NewCodec[string, schedule.Record]("schedule")}),
		identities: d.NewTable(db.Schema[string, state.Identity]{Codec: db.NewCodec[string, state.Identity]("identity")}),
	}
}

func getTables(s *Store) *tables             { return s.tables.(*tables) }
func getApps(s *Store) *rules.Applications   { return &getTables(s).Applications }
func getResources(s *Store) *rules.Resources { return &getTables(s).Resources }
