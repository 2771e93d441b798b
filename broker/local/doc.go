//go:build linux || darwin

// Package local is a broker whose cloud is this machine: a unit is a process,
// and an exposure is a listener that balances over processes. It runs on Linux
// and macOS, and needs no privilege.
//
//	machine := must(local.New(local.Config{Model: st.Model(), Dir: dir}))
//	provisioner := must(units.New(units.Config{State: st.Units(), Broker: machine}))
//
// A [Broker] promises this, beside the rules of package broker:
//
//   - Each unit has a session of its own, private loopback ports, a size-capped
//     log and a minimal environment. It is restarted with backoff, and when its
//     main process exits, all that it started is stopped.
//   - A unit is running once it is ready. A crash loop, or a program that cannot
//     start, is a steady error with its cause.
//   - A changed spec replaces units one at a time, each drained first, and halts
//     at a unit that does not come up, or fails. Every other unit then runs the stable
//     revision, if the State gives one. Two processes never share a filesystem.
//   - Nothing outlives the broker. On Linux each unit runs under an owner process,
//     which its descendants cannot leave, and which kills them if the host dies.
//     See Config.Owner. [New] kills whatever an earlier host left.
//   - A need has a loopback port for each port in use, which outlasts its units and the broker.
//   - An exposure refuses, and cuts, every connection that it does not allow.
//
// The broker remembers only the needs' ports and the exposures' targets across a restart.
// The provisioners ask again for the rest.
// Units are not confined. They run as the host's user unless their spec has one, and
// images and resources are ignored. docs/local.md is the guide, and the sections below
// have the exact rules.
//
// # Processes and probes
//
// A unit, an init command and a command probe start with default signal handling, and with
// only descriptors 0 to 2 open. The broker stops whatever an init command or a probe leaves
// running. A unit's StartTimeout and MinUptime begin after its init commands, and its files
// are written before each start. A unit keeps its private ports across restarts, unless
// another program has taken one. A deleted log is created again.
//
// A failure does not count towards a crash loop if the process had been healthy for 10s.
// A process that was never ready, or never passed its liveness probe, was never healthy.
// The error of a crash loop clears once a process has run for twice as long as those that
// failed, up to 10s, and for at least MinUptime and the spec's MinReady. If they failed
// their liveness probe, the process must also pass that probe.
//
// An HTTP probe passes on a status below 400, and a command probe has the unit's environment.
// A check that the host cannot make, as when it has no free descriptor, is not counted. The
// unit's log gets up to 4 KiB of each distinct output of a failed check, and after ten of
// those, one a minute.
//
// The model's agent runs as a unit does, and its agent.conf is checked for edits twice a second.
//
// # Signals
//
// A process that ignores the stop signal, as a shell's background job does SIGINT, gets SIGTERM.
// A process that started after the first signal is spared until the grace ends. Without a
// drain, HTTP requests in progress get up to half the grace. The processes that a main process
// leaves when it exits by itself are stopped in the same way. Applications whose old and new
// units need each other stop together.
//
// An old unit is stopped as the new spec's Stop says if its command is unchanged, and otherwise
// as its own spec said. A unit that is already stopping gets a changed signal at once, and
// a changed grace counts from its last signal.
//
// # Rollouts
//
// Before a stop-first unit stops, the broker checks the new spec's storage, and the programs
// and interpreters of its command, init commands and probes. The check omits a program that
// an earlier init command may create: one that is given as a path, or is found on the spec's
// own PATH.
//
// The first new unit is the canary. It must run for MinUptime, and pass its liveness probe
// unless the probe's Delay defers that. Until then any other missing unit starts on the stable
// revision. The rollout then continues only while every new unit has been ready for MinReady.
// A unit with no predecessor takes connections as soon as it is ready.
//
// During a halt, a stable unit serves beside a failed canary that starts first. Units that were
// already replaced return to the stable revision one at a time, and the operator runs the new
// spec. If scaling removes the failed unit, the highest ordinal retries the new revision.
//
// A need's first port leads to the first port of each unit, whatever its revision. An exposure
// reaches an old unit only at a port that one of the two revisions exposed. Dir/routes records
// those ports, so the rule also holds after a restart.
//
// # Users
//
// The account is read before each start. HOME, USER and LOGNAME are the account's, or "/" and
// the UID if there is no account, and TMPDIR is not passed on.
//
// If a filesystem's top directory has another owner, the broker changes the owner of the whole
// tree and sets that directory to mode 0700. The top directory changes last, so an interrupted
// walk is repeated. The walk follows no symlink, and skips devices, other mounts and files with
// a hard link outside the filesystem. Read-only storage changes owner too, from Linux 5.12.
// Removing the user returns the storage to the host, if it has extended attributes.
//
// A user's ACL entries are removed with its last unit. The broker keeps other ACL entries,
// unless they grant a user only --x. It closes a directory of mode 0711 to all but the units'
// users, and leaves one that every user can list. A unit's user can open a world-readable file
// that is added to DataDir later, if it knows the name.
//
// # Descriptors
//
// All brokers of a process share its limit on descriptors. The host keeps 32 plus an eighth of
// the limit, each unit or operator takes 5, and each listener and each connection takes 2.
// When none is free, the application with the most connections loses its newest one to a new
// unit, a new listener, or a client of an application that has fewer. Any other client is reset.
//
// TCP delivers a close only after the data before it. So a peer that closes with unread data
// counts as open until its kernel discards that data.
//
// # Ownership
//
// In an owner process, no package that imports os is initialised. If an owner is killed, the
// kernel kills the unit's process group, and the broker scans for the other processes. The scan
// recognises a process by its session, by $CHANDLER_PROCESS, by descent, or by its soft
// RLIMIT_LOCKS, which Linux does not enforce and the broker sets to a number for each unit.
// That last mark needs a 64-bit kernel, an unlimited hard limit, and a daemon that does not
// reset the limit. On macOS, units inherit the signals that the host ignores.
package local
