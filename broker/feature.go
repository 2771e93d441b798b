package broker

// Feature is a part of a spec that a broker must declare before it is given any,
// so that a broker which does not know the field cannot ignore it.
type Feature string

// The features, and the fields of state.Spec that they stand for.
const (
	FeatureStop              Feature = "stop"                // Stop
	FeatureOperatorSecretEnv Feature = "operator secret env" // Operator.SecretEnv
	FeatureNeeds             Feature = "needs"               // Needs
	FeatureJob               Feature = "job"                 // Job
	FeatureInit              Feature = "init"                // Init
	FeatureFiles             Feature = "files"               // Files and SecretFiles
	FeatureUser              Feature = "user"                // User
	FeatureUpdate            Feature = "update"              // Update
	FeatureMinReady          Feature = "min-ready"           // MinReady
	FeatureArgs              Feature = "args"                // Args and Operator.Args
	FeatureNeedPorts         Feature = "need ports"          // a reference such as $(QUEUE_PORT_15672); see Variables.AddNeedPort
)

// Supporter is a broker that honours some features. It is found through [As].
type Supporter interface {
	// Supports must be false for a feature that the broker does not know.
	Supports(Feature) bool
}
