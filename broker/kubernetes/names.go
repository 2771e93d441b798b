package kubernetes

// These names are stored in users' clusters, so they never change.

// An application's main objects have its name, and the others a suffix too. No
// application's name has two hyphens in a row, so these never clash with one.
const (
	suffixUnits    = "--units"
	suffixEnv      = "--env"
	suffixPull     = "--pull"
	suffixFiles    = "--files"
	suffixJob      = "--job"
	suffixOperator = "--operator"

	agentName = "chandler--model-operator"
)

const (
	annotationGeneration = "chandler-generation" // of the record, on a Deployment, a StatefulSet or a job's Secret
	annotationSpec       = "chandler-spec"       // on a pod: a digest of all that it is made from
	annotationMinReady   = "chandler-min-ready"  // on a Deployment or StatefulSet: the spec's, in seconds
	annotationHalted     = "chandler-halted"     // rollout.StartedAt, on a controller that the second release has halted
	annotationRollout    = "chandler-rollout"    // on a Deployment or StatefulSet during a rollout: see rollout
	annotationOnDelete   = "chandler-on-delete"  // on a StatefulSet whose OnDelete strategy is ours
	annotationPartition  = "chandler-partition"  // on a StatefulSet whose partition is ours
	annotationSucceeded  = "chandler-succeeded"  // on a job's Secret: the runID that has
	annotationConfig     = "chandler-config"     // on the agent's pod: the ConfigHash
	annotationRole       = "chandler-role"       // on the agent's account, if it may have a Role
)
