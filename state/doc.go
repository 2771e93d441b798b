// Package state defines the records by which a host, the program that embeds Chandler,
// says what should run, and in which provisioners report what does. It holds values
// only: package store keeps them, and so can a host's own database.
//
// A model is a set of applications. An application has a [Spec], a scale and perhaps
// an [Exposure], and each running copy of it is a [Unit], much as a Deployment has
// pods.
//
//	spec := state.Spec{
//		Command: []string{"httpd", "-p", "$(PORT)"},
//		Ports:   []state.Port{{Number: 8080}},
//		Storage: map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: 64 * state.MiB}},
//	}
//	fmt.Println(spec.Validate())
//
// A spec also gives its units files, init commands, a user to run as, probes and an
// order of update. It can name other applications that it needs, and can make the
// application a job that runs to completion. docs/applications.md shows how.
//
// A record is known by a [Ref], whose UID is never used twice. Its [Life] says whether
// it is being removed. What the host wants carries a [Generation], and each
// provisioner writes a report of its own that says which generation it saw: see
// [Workload], [Storage], [Firewall] and [ModelOperator].
//
// A [Hold] is a finalizer. A provisioner puts one on a record before it first touches
// the cloud for it, and lifts it once it has proved that nothing is left. A dying
// record goes when its last hold does, so a crash leaks nothing.
package state
