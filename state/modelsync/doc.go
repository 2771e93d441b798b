// Package modelsync keeps a store's applications equal to a model file that people and
// programs edit while the host runs.
//
//	source := modelsync.WatchFile("model.yaml", modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
//	defer source.Close()
//	syncer, err := modelsync.New(modelsync.Config{Store: records, Source: source, Dir: dataDirectory})
//	if err != nil {
//		return err
//	}
//	return syncer.Run(ctx)
//
// Applying a file removes every application that it lacks. So a [Syncer] keeps the last
// valid model, and says why in [Syncer.Status], while the file:
//
//   - has changed in the last second, or is open for writing;
//   - is missing or invalid, or the store refuses it;
//   - appears to describe another model: see [ErrOtherModel];
//   - was written in place, may be truncated and would destroy data or otherwise change
//     storage irreversibly: see [ConfirmationError].
//
// Under a supervisor, make [Syncer.Run] a child with SignalsReady that the provisioners
// need. They then start after the first attempt to apply the file, and do not restore
// what was removed while the host was stopped.
//
// On a shared store, each replica has its own file, directory and Syncer, and calls
// [Syncer.Lead] during each of its terms. Only the leader applies a file, and only one
// that has been edited, so a failover never applies a stale copy.
//
// The manual is docs/model-file.md.
package modelsync
