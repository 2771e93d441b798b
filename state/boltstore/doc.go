// Package boltstore keeps a [store.Store] in one file, with bbolt, so that a host's
// records outlive it. There is no server to start.
//
//	st, err := boltstore.Open("data/state.db", store.Config{Model: state.Model{Name: "shop"}})
//	if err != nil {
//		log.Fatal(err)
//	}
//	defer func() { _ = st.Close() }()
//
// A write is durable when it returns. One that fails, as on a full disk, loses nothing
// that was acknowledged, and later writes work once there is room. The exception is a
// failure of a commit's very last sync, or damage found while writing: then every
// write fails until the file is opened again. A write also fails, with [ErrMoved], if
// the path no longer leads to the file that is open.
//
// The file keeps room in reserve, so that removing, unexposing and scaling down can be
// saved on a full disk, as can the provisioners' writes that finish them.
//
// The file is verified in full when it is opened. One that is refused is never
// changed. It has mode 0600 and is not encrypted, and one process uses it at a time.
// Closing a store that has written erases all old values from the file. docs/state.md
// has its format and its limits.
package boltstore
