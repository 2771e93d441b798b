// Package storage is the provisioner that gives units and machines their filesystems
// and volumes. It creates, attaches, grows, detaches and destroys them. It can also
// release one, which keeps the data when the record goes, and import it again. A
// [Provider] does the work, and a spec picks one by name:
//
//	provisioner, err := storage.New(storage.Config{State: records.Storage(), Providers: storage.Registry{"disks": disks}})
//	if err != nil {
//		log.Fatal(err)
//	}
//	db, err := records.AddApplication(ctx, store.Application{Name: "db", Scale: 1, Spec: &state.Spec{
//		Image:   "db:1",
//		Storage: map[string]state.StorageSpec{"data": {Provider: "disks", Size: state.GiB}},
//	}})
//
// It promises:
//
//   - Nothing is lost: data is destroyed only where its record says so, only after it
//     is detached, and never when it has no record. A device is formatted only if it
//     is proved blank and has never had a filesystem.
//   - Nothing is leaked: a record has a hold, which is a finalizer, from before a
//     provider first makes anything for it until the provider has proved that it is
//     done with it.
//   - Storage grows in place when its size is raised, if its source is a [Grower]. It
//     never shrinks.
//   - Each attachment is made again once in each run of the provisioner, since mounts
//     do not outlive a reboot.
//   - An item's error, panic or hang is that item's status, and clears on success.
//     Each provider has its own slots, so a slow one holds up no other.
//
// Packages rootfs, tmpfs and loop are real providers, and package storagetest has a
// fake and the contract tests. docs/extending.md says how to write your own.
package storage
