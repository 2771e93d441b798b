// Package crdstate runs a driver of package provision on Kubernetes custom resources. Each object
// is a record. Its spec is decoded into S, and O is written to its status:
//
//	accounts, err := crdstate.New[Account, Login](crdstate.Config{Client: client, Resource: resource})
//	if err != nil {
//		return err
//	}
//	return provision.Run(ctx, provision.Config[Account, Login]{Name: "account", State: accounts, Driver: driver, Idempotent: true})
//
// With GROUP as the resource's API group, a record maps to its object as follows:
//
//   - A hold is the finalizer GROUP/HOLD.
//   - The report's Status is the Ready condition, and each change of it is an Event.
//     Status.Data, if there is any, is status.statusData. The report's Generation is
//     status.observedGeneration.
//   - The fields of a struct O are fields of status. Any other O is status.observed.
//   - Each state.Secret in O, and SecretEnv, are in a Secret that the object owns, and that
//     status.secretName names.
//   - A state.Secret in S is a string, or {secretKeyRef: {name: NAME, key: KEY}}.
//   - The annotations GROUP/paused and GROUP/retain set the record's Paused and Retain.
//
// No other field, condition or finalizer is changed. The package links only the dynamic client
// of client-go, and caches no objects. docs/custom-resources.md is the guide, and has the
// schema and the permissions.
package crdstate
