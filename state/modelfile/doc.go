// Package modelfile lets a host take its applications from a file: one YAML or
// JSON document that lists every application that should exist.
//
//	data, err := modelfile.ReadFile("model.yaml")
//	if err != nil {
//		return err
//	}
//	model, err := modelfile.Parse(data, modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
//	if err != nil {
//		return err // line 6: applications.web: unknown key "scael"; did you mean "scale"?
//	}
//	return s.SetApplications(ctx, model.Applications) // s is a *store.Store
//
// The file's keys and limits are in docs/model-file.md. To follow the file as it
// changes, use package modelsync, because a partly written file may be a valid model
// with fewer applications.
//
// A host acts on a model at once, so:
//
//   - Nothing is guessed. What could be read in two ways is refused, and so is
//     an empty value that would remove every application or open one to all.
//   - Command words and environment values are the text as it was typed.
//   - A refusal has the kind NotValid and reads "line N: cause". It never shows
//     a secret's value.
//   - A model that is returned passes [store.ValidateApplications].
//   - Time and memory are bounded, whatever the input.
package modelfile
