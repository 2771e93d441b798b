// Package statuspage shows a store's records on the page of package worker/introspect:
// applications, units, storage, the tree of resources, and the holds that delay their removal.
//
//	model, err := statuspage.New(statuspage.Config{Store: records})
//	if err != nil {
//		return nil, err
//	}
//	return introspect.NewPage(introspect.PageConfig{Root: supervisor, Title: "My host", Tables: model.Tables})
//
// The tables include storage and resources that no application owns, and resources of
// kinds that this process has not opened. They show no spec and no secret, and no unit,
// endpoint or path that this run has not confirmed.
//
// [Reader.Read] returns the same facts as values, which encode as JSON.
package statuspage
