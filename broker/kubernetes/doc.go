// Package kubernetes runs a model's applications as pods, in one namespace of a
// cluster. Give one [Broker] to each provisioner that the host runs:
//
//	cluster, err := kubernetes.New(kubernetes.Config{Rest: config, Model: st.Model()})
//	check(err)
//	provisioner, err := units.New(units.Config{State: st.Units(), Broker: cluster})
//	check(err)
//
// It serves all four. [Broker.Providers] has its storage providers, and [Broker.Logs]
// reads what the pods print.
//
// Beside the rules of package broker, it promises this:
//
//   - One informer for each kind serves all applications, and starts only when a
//     provisioner needs it.
//   - A first write is create-only. Later ones are forced server-side applies, and
//     they and deletes carry the UID that was seen, so a foreign object is never
//     touched. Fields that others add to ours are kept. If one of them makes the object
//     invalid, only that field is removed. Any other refusal changes nothing.
//   - An updated object equals a fresh one. Each change recomputes imagePullPolicy, the
//     service account and an Ingress's default class, unless someone else has set them.
//     It does not recompute a default that a webhook sets only on create.
//   - What Kubernetes would refuse, or accept and never run, is refused before
//     anything is written: a name above 52 characters, a malformed image, a memory limit
//     below 4 MiB, a word or variable that expands to 128 KiB, a pod, secret environment
//     or set of files above 1 MiB, a mount under /proc or $FILES, and an invalid size,
//     label, annotation, hostname or path.
//   - An outage, a missing permission or expired credentials fail each call with the
//     cause, and never end the broker. A 429 is retried no sooner than it asks.
//
// docs/kubernetes.md is the guide, and the sections below have the exact rules.
//
// # Pods
//
// The broker expands each $(NAME) itself and escapes all other text, so the kubelet expands
// nothing. A unit with neither a TCP port nor a readiness probe is ready at once, and has no
// startup probe. The init containers are chandler-init-1 and so on. A spec's user overrides
// the user that Config.PodTemplate sets, and no other setting of that hook. Its group defaults
// to the same number, because the broker cannot read an image's accounts.
//
// A unit's restarts and last exit are those of its current pod. The cause of an exit is
// never a termination message, which may hold a secret. [Broker.Logs] omits the containers
// that Config.PodTemplate adds. It reopens a broken stream, and fails after 30s without one.
// For a tail, the kubelet counts each 16 KiB of a long line as one line.
//
// Only an event says why the pods of a StatefulSet or a Job are refused, so that cause takes
// about 3s to show. Events are listed only while a pod is missing, once for all applications,
// and at most once a second. The cluster retries a refused pod after up to 17 minutes, or at
// once after a change of scale or spec.
//
// # Jobs
//
// A Job is never edited: it is replaced once its pod has gone. The finished pod stays for its
// logs, until the spec changes or one of its claims is deleted. If a sidecar keeps the pod
// running after the program has succeeded, the broker deletes the pod. To keep the logs, make
// the sidecar an init container with restartPolicy Always.
//
// Only events show a liveness failure or an eviction for local storage, and events expire. So
// a job with a liveness probe, an emptyDir or a limit on ephemeral storage needs the permission
// to list events, takes 3s longer to succeed, and runs again if no host sees it within 30 minutes.
//
// # Rollouts
//
// A canary with neither a readiness probe nor a TCP port must run for 10s. A stop-first unit is
// not replaced while another is restarting, for up to a minute for each pod. A Deployment's own
// progressDeadlineSeconds overrides Config.ProgressDeadline. The cluster's timestamps are in
// whole seconds, and are compared with the host's clock.
//
// The annotation chandler-rollout holds the state of a rollout. A Deployment runs its canary
// with a maxSurge of 1 and a minReadySeconds of the required uptime plus 30s, and rolls back by
// getting the stable template until that has all replicas. A minReadySeconds of 10 minutes or
// more also sets progressDeadlineSeconds. A StatefulSet lowers its partition one ordinal at a
// time, and rolls back with the strategy OnDelete. Strategy fields that someone else has set
// are kept. A halt then pauses a Deployment, and only shows in the status of a StatefulSet.
//
// To retry a failed ordinal other than the highest, a StatefulSet has the new template while
// that pod is replaced. If the host dies then, evicted units start on the new revision until a
// host runs again. A Deployment that becomes stop-first moves to a StatefulSet at its next
// rollout, and a halt does not roll back the units that have moved. An edit that overtakes a
// change of Spec.Stop or Config.PodTemplate has no stable revision, as that change has none.
//
// A revision's Secrets are deleted once no pod can use them, so kubectl rollout undo reaches
// only the stable revision. A reference to NAME--env or NAME--files that Config.PodTemplate adds
// leads to the revision's Secret. Deleting those two Secrets or changing a pull password restarts
// no pod. A pod of an earlier release reads NAME--env itself, which keeps its values for that pod.
//
// A port stays in the Service until the last unit that has it is gone, and leads only to such
// units. An exposure that predates the rollout keeps the old port. One that is added or edited
// during the rollout gets an old port only by naming it, because that port may have been private.
//
// # Stopping
//
// A job has no drain delay, and nor does a unit whose preStop hook Config.PodTemplate sets. With a
// stop signal, the init container chandler-stop-check verifies that the hook can run, and a
// Config.PodTemplate that sets shareProcessNamespace, hostPID or a preStop hook is NotSupported.
// Two requirements are not verified: the drain delay needs sleep in the image, and a program that
// changes its user needs CAP_KILL. A clean stop can leave a FailedPreStopHook event.
//
// A program that outlasts its grace gets the image's signal, and is killed 2s later with exit
// status 137. A running host logs the kill of a deleted pod, and shows it in the application's
// status until the spec or the scale changes. After a liveness failure, the unit's status names
// stop.grace.
//
// # Claims
//
// A StatefulSet creates any claim that it lacks, as after kubectl scale. Such a claim has no
// record. When the host asks for that unit, the claim is adopted with its data, and grown if
// necessary. The record is an error instead if the claim cannot grow, has another class or access
// mode, or replaces a claim that someone deleted, or if the unit should import. When the
// application is removed, the claim is destroyed or released as the last spec says, and by default
// released. It is then not in Store.ReleasedStorage, but the log has its name, which can be imported.
//
// A growth that exceeds a quota is retried. An unbound claim grows once it is bound, and the
// filesystem of an unused claim at its next mount. Putting the size back clears the status, but a
// raised request stays and counts against the quota. The StatefulSet's claim templates keep the
// old size until it is next at scale 0. Claims and the agent's Secret keep their first Config.Tags.
//
// The container chandler-transfer replaces each top-level entry that has another owner, or that
// its group can write, with a copy in which the group has the permissions that others have.
// It stays in later revisions.
//
// # Routes
//
// A default backend that someone adds to an Ingress is removed, because it answers for every
// hostname. A missing Gateway API is NotSupported until the first resync after its installation.
//
// An HTTPRoute has endpoints for each HTTP or HTTPS listener that is programmed, allows the route's
// kind and namespace, and has a hostname in common with it. The URL has the narrower hostname. If
// the Gateway cannot be read, the one endpoint has no address and assumes HTTP on port 80. If the
// namespace cannot be read, the status says which listeners' selectors could not be evaluated. It
// also warns of a more specific listener on the same port that does not accept the route.
//
// A host needs permissions to Ingresses or HTTPRoutes only for the applications whose footprint
// has that kind. If it loses them, such an application shows an error, and is neither changed nor
// removed. Orphans of a kind that cannot be watched are closed only once it can be.
package kubernetes
