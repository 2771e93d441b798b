// Package kinds names the resource kinds in which Chandler's own packages store data.
// No provisioner serves them.
package kinds

// ModelFileHistory has the versions of the model file that leaders have applied.
const ModelFileHistory = "host-model-files"
