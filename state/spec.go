package state

import (
	"strconv"
	"time"
)

// MaxScale is the most units that an application can have.
const MaxScale = 10_000

// Spec says what each unit of an application runs.
//
// On every broker a unit finds its first port in $PORT, each port in
// $PORT_<number>, each filesystem in $STORAGE_<NAME>, its files in $FILES, and each
// need that has ports at $<NAME>_HOST and $<NAME>_PORT. A name is in upper case, with
// underscores for hyphens.
//
// In any command, argument, value of the environment or file, $(NAME) stands for one of those
// variables, and $$(NAME) for the text $(NAME). All other text arrives unchanged. Each
// word, and each variable with its name, must be shorter than 128KiB, and together they
// must be at most 1.5MiB.
//
// Some fields need a broker that declares their broker.Feature, as the bundled ones do.
type Spec struct {
	// Image is for brokers that run containers; others ignore it and Pull.
	Image string      `json:"image,omitempty"`
	Pull  Credentials `json:"pull,omitzero"`

	// Command is the program and its arguments; empty means the image's own.
	Command []string `json:"command,omitempty"`
	// Args are appended to Command. Without a Command they are passed to the image's
	// entrypoint, and replace its default arguments.
	Args      []string          `json:"args,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	SecretEnv map[string]Secret `json:"secretEnv,omitempty"`

	// Init has commands that run in order before each start of a unit, with its user,
	// storage, files and variables. Each must succeed. A command may be killed at any moment
	// and is then run again, so build a result under a temporary name and rename it last.
	Init [][]string `json:"init,omitempty"`
	// Files and SecretFiles are read-only text, by relative path under $FILES. A unit
	// keeps the text that it started with.
	Files       map[string]string `json:"files,omitempty"`
	SecretFiles map[string]Secret `json:"secretFiles,omitempty"`
	// User runs each unit and its commands, and owns its storage. Default: the image's
	// user, or the host's.
	User *User `json:"user,omitempty"`

	// Needs names other applications. The first unit starts once each of them is
	// active, which for a job means that it has succeeded. When both are removed, this
	// application stops first.
	Needs []string `json:"needs,omitempty"`
	// Job runs one unit until it exits with status 0, once for each change to the spec.
	// Applications that need it take a new spec only after that.
	Job bool `json:"job,omitempty"`

	Ports []Port `json:"ports,omitempty"`

	// Requests is what a unit is sure to get, and Limits the most it may use,
	// on brokers that share out resources.
	Requests Resources `json:"requests,omitzero"`
	Limits   Resources `json:"limits,omitzero"`

	// Readiness decides when a unit is running. The default is that its first
	// TCP port answers. A unit that fails Liveness is restarted.
	Readiness *Probe `json:"readiness,omitempty"`
	Liveness  *Probe `json:"liveness,omitempty"`

	// Stop says how a unit is asked to stop.
	Stop Stop `json:"stop,omitzero"`

	// Update is the order in which a unit is replaced. MinReady is how long a unit must
	// have been ready before it counts as running, and so before a rollout goes on. A
	// change to these alone restarts no unit.
	Update   UpdateOrder   `json:"update,omitempty"`
	MinReady time.Duration `json:"minReady,omitempty"`

	// Storage gives each unit a filesystem of its own under each name.
	Storage map[string]StorageSpec `json:"storage,omitempty"`

	// Operator is a helper that runs once for the application, at any scale. It gets
	// none of the units' files, needs or storage, but runs as User too.
	Operator *OperatorSpec `json:"operator,omitempty"`
}

// OperatorSpec says what an application's operator runs.
type OperatorSpec struct {
	// Image defaults to the application's, whose credentials pull it.
	Image   string            `json:"image,omitempty"`
	Command []string          `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// SecretEnv is the operator's own: it gets none of the units', nor they any of
	// its.
	SecretEnv map[string]Secret `json:"secretEnv,omitempty"`
}

// Protocol is a transport protocol. Empty means TCP.
type Protocol string

// The protocols that a port can have.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	SCTP Protocol = "sctp"
)

// OrTCP returns p, or TCP if p is empty.
func (p Protocol) OrTCP() Protocol {
	if p == "" {
		return TCP
	}
	return p
}

// Port is a port that a unit listens on.
type Port struct {
	Number   uint16   `json:"number"`
	Protocol Protocol `json:"protocol,omitempty"`
}

// String returns the port as in "8080/tcp".
func (p Port) String() string {
	return strconv.Itoa(int(p.Number)) + "/" + string(p.Protocol.OrTCP())
}

// Resources is an amount of processor and memory. A zero field is unset.
type Resources struct {
	MilliCPU int64 `json:"milliCPU,omitempty"`
	Memory   Size  `json:"memory,omitempty"`
}

// Probe checks a unit: it runs Command if that is set, else it asks for Path
// over HTTP if that is set, else it connects to Port.
type Probe struct {
	Command []string `json:"command,omitempty"`
	Path    string   `json:"path,omitempty"`
	// Port is one of the spec's TCP ports. Default: the first.
	Port uint16 `json:"port,omitempty"`

	// Delay is the time from the start to the first check. Default 0.
	Delay time.Duration `json:"delay,omitempty"`
	// Period is the time between checks, and Timeout bounds each. The broker
	// has the defaults, and may round up to whole seconds.
	Period  time.Duration `json:"period,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Failures is how many checks in a row must fail. Default 3.
	Failures int `json:"failures,omitempty"`
}

// StorageSpec asks for one filesystem for each unit. store.Store.SetSpec says which
// fields can change once it is made.
type StorageSpec struct {
	// Provider names an entry in the storage provisioner's registry.
	Provider string `json:"provider"`
	// Size can be raised later, if the provider can grow storage, and never lowered.
	Size Size `json:"size"`
	// Attributes are the provider's own settings, such as a storage class.
	Attributes map[string]string `json:"attributes,omitempty"`
	// VolumeBacked asks for a filesystem made on a volume, from a provider that
	// could also make one directly.
	VolumeBacked bool `json:"volumeBacked,omitempty"`

	// Path is where a container sees the filesystem. Default: /storage/<name>.
	// Brokers without containers ignore it.
	Path     string `json:"path,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`

	// OnRemove says what becomes of the data when the application, or this
	// entry of its spec, is removed. Scaling down always keeps it.
	OnRemove Removal `json:"onRemove,omitempty"`

	// Import lists released storage for units to take over, by ordinal. A unit
	// past the end of the list, or with an empty entry, gets new storage, but waits
	// while an orphan has its name. One whose entry is [NoImport] does not wait.
	Import []ProviderID `json:"import,omitempty"`
}

// Request returns what to make for the unit with the given ordinal.
func (s StorageSpec) Request(ordinal int) StorageRequest {
	r := StorageRequest{Kind: Filesystem, Provider: s.Provider, Size: s.Size, Attributes: s.Attributes, VolumeBacked: s.VolumeBacked}
	if ordinal >= 0 && ordinal < len(s.Import) {
		r.Import = s.Import[ordinal]
	}
	return r
}

// Size is a number of bytes.
type Size uint64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
	PiB
)

// String returns the size exactly, in the largest unit that divides it.
func (s Size) String() string {
	count, name := s, "B"
	for _, unit := range []struct {
		size Size
		name string
	}{
		{1e3, "kB"}, {KiB, "KiB"}, {1e6, "MB"}, {MiB, "MiB"}, {1e9, "GB"}, {GiB, "GiB"},
		{1e12, "TB"}, {TiB, "TiB"}, {1e15, "PB"}, {PiB, "PiB"},
	} {
		if s != 0 && s%unit.size == 0 {
			count, name = s/unit.size, unit.name
		}
	}
	return strconv.FormatUint(uint64(count), 10) + name
}
