// Package pgstore keeps a [store.Store] in PostgreSQL, so that several replicas of a
// host can share its records, and one can take over when another fails.
//
//	s, err := pgstore.Open(ctx, "postgres://chandler@db.example/chandler", store.Config{})
//	if err != nil {
//		return err
//	}
//	defer func() { _ = s.Close() }()
//	return s.Lead(ctx, runProvisioners)
//
// Any replica may read and write, and only the leader runs the provisioners: see
// [store.Store.Lead] and docs/high-availability.md.
//
// A database holds any number of models, by name. [Connect] serves many of them over one small
// pool, and spreads them over the replicas: see docs/controller.md. The first Open makes the tables and
// functions, whose names start with chandler_, in the role's current schema. From then
// on the role needs only to read and write the tables. The processes of a model should
// log in as one role, so that each can end the session of another that has stalled in a
// write. PgBouncer in transaction mode may stand in between.
//
// The URL may list a primary and its standbys. A write returns nil only after a commit that
// waited for the synchronous standby, if there is one. For a promotion that loses commits,
// see [store.ErrRolledBack]. [DatabaseConfig] supplies credentials that change.
package pgstore
