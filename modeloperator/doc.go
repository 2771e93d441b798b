// Package modeloperator is the provisioner that keeps one agent running for a model.
// The agent, also called the model operator, is a program of yours that runs in the
// cloud and logs in to your host. The provisioner gives it the host's addresses, and a
// password that State accepts.
//
//	provisioner, err := modeloperator.New(modeloperator.Config{
//		State: records.ModelOperator(), Broker: cloud, Model: records.Model(), CACert: caPEM,
//	})
//	if err != nil {
//		log.Fatal(err)
//	}
//	err = records.SetOperatorInfo(ctx, state.OperatorInfo{
//		APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent:1", Version: "1.0.0",
//	})
//
// The agent reads its configuration with package agentconf, and the host's login
// handler calls [State.CheckPassword]. No other provisioner is needed.
//
// The agent restarts when its configuration, image, pull credentials, command or port
// change. The order of API addresses, and the layout of the stored file, are no
// change. A deployment that someone edits or deletes is restored, with the same
// password. Removing the model removes the agent and its configuration. An agent whose
// model has no record is left running, and shows as a failing key in the provisioner's
// Report.
//
// # Status
//
// The status is running once the agent has the current configuration, and State
// accepts only its password. It is waiting while there is no [state.OperatorInfo], the
// agent is being replaced, or removal is under way. Otherwise it is the error of a
// failed call, or the agent's own status, as for a unit.
//
// # The password
//
// The password is 18 random bytes in base64. The broker has the only copy, in the
// agent's configuration. It is stored there first, then registered with State, and
// only then is the agent deployed. A stored password is reused, and if State does not
// accept it, State is repaired with no restart. A configuration that is missing,
// corrupt or another model's is made anew with a new password, and the agent restarts.
//
// A rotation has four steps. The agent can log in after each, and a restarted host
// goes on from where the last one stopped.
//
//  1. Store the current password as apipassword, and the new one as oldpassword.
//  2. Register the new one. State now accepts both.
//  3. Clear apipassword, and restart the agent.
//  4. Once the new agent runs, State drops the old password.
//
// If State or the broker repeats a password or the pull password in an error, a panic
// or a status, it is replaced by "[redacted]", whether it is plain, quoted,
// URL-escaped or inside base64.
//
// # Limits
//
//   - No watch tells of a change to State's passwords. One that someone else makes, or
//     that a late call does, is repaired at the next pass or resync.
//   - When a lost configuration is made anew, an agent that starts by itself is
//     refused until the new password is registered.
//   - A secret is redacted only if it is among the last 32 that this process has
//     handled, or is a generated password in a quoted agent.conf. The pull username is
//     not treated as a secret.
package modeloperator
