// Package remote serves the provisioners' State over net/http, so that a provisioner can run in
// an agent on another machine. The controller says what each request may do:
//
//	handler, err := remote.NewHandler(remote.HandlerConfig{Authorize: authorize})
//
// The agent gives a view of its [Client] to a provisioner, in place of a store's. Package enroll
// has ready-made credentials and TLS, and docs/controller.md says how to run both sides.
//
// # Sessions
//
// An agent has one session at a time, on any replica. The model's store records it, and checks it
// inside every read and write, so a later process with the same name fences an earlier one on
// every replica. When a session ends, the reports that its grant covers become stale. A provisioner
// that still serves those records is woken, and confirms them.
//
// # Protocol
//
// This is version v1. Every request is a POST to BASE/v1/ROUTE, and each body is a sequence of JSON
// objects, one on a line. A member whose value is zero is omitted, and an unknown one is ignored.
// A change that an earlier peer must not ignore makes a new version. Every request but the first
// has the header Chandler-Session, and must reach the replica that opened the session.
//
//	session    request   {"process": UID, "epoch": N}
//	           response  {"session": UID, "epoch": N, "keepAliveMilliseconds": N,
//	                      "stateIdentity": {"id": UID, "restoredAt": TIME}}
//	                     {"error": ERROR}, when the session ends
//	keepalive  no bodies
//	watch      request   {"state": STATE}
//	           response  {"type": "listed" | "synced" | "changed" | "removed", "ref": REF} ...
//	                     {"error": ERROR}, when the watch ends
//	calls      request   {"state": STATE, "method": METHOD, "ref": REF, "argument": ...} ...
//	           response  {"value": ...} or {"error": ERROR}, for each call in order
//
// A session lasts as long as its response is open, and keep-alives arrive at the given interval.
// A process picks a random UID, and repeats the epoch of its previous session, if it had one.
// The greater epoch wins. The calls of one request run concurrently.
//
// STATE is units, storage, firewall, modeloperator or a kind of resource. REF is {"uid": UID, "name": NAME},
// and modeloperator needs none. These are the methods and their arguments:
//
//	any STATE      get                 none; the value is the record, and is absent if there is none
//	               hold, liftHold      the hold's name
//	               report              the report, or for storage a state.Status
//	a kind         claim               a hold's name, which is added if the record is alive and has no
//	                                   hold, report or pause; the value is then the record
//	storage        record              a state.StorageInfo
//	               holdAttachment      {"attachment": UID, "value": the hold's name}
//	               liftAttachmentHold  the same
//	               recordAttachment    {"attachment": UID, "value": a state.AttachmentInfo}
//	modeloperator  checkPassword       a secret; the value is a boolean
//	               addPassword         a secret
//	               keepOnlyPassword    {"password": a secret, "revision": N}
//
// A secret, and each record and report of the four provisioners, is the result of valuecodec.Marshal.
// A resource is the JSON of a state.Record or a state.Report, with a valuecodec.Value for its spec
// and its Observed.
//
// ERROR is {"message": TEXT, "kinds": [KIND, ...]}. The kinds are notFound, notValid, notSupported,
// alreadyExists, notYetAvailable, timeout, unauthorized, forbidden and quotaLimitExceeded from
// github.com/juju/errors, notAlive from package state, and closed, dropped, notLeader, rolledBack,
// unavailable, unknown, conflict, noRoom, fenced and sessionEnded from the store. A request that
// is refused as a whole has the body {"error": ERROR}, and one of these statuses:
//
//	400 notValid      403 forbidden  410 sessionEnded        501 notSupported, as for another version
//	401 unauthorized  409 fenced     429 quotaLimitExceeded  503 any other
//
// # Limits
//
// A request's body has at most 16 MiB and 256 calls, and must arrive within three keep-alive
// intervals. A session has at most 16 requests of calls and 64 watches at a time. A response is
// cut off if the agent does not read a batch's results, or 256 events, within three intervals.
// A watch ends when its reader is 262,144 changes behind.
package remote
