package state

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/chandler-go/chandler/internal/execlimit"
	"github.com/chandler-go/chandler/internal/invalid"
)

// Validate returns a NotValid error that names the first bad field and its
// rule. A broker or a storage provider may refuse more.
func (s Spec) Validate() error {
	if s.Image == "" && len(s.Command) == 0 {
		return invalid.Errorf("spec: must have an image or a command")
	}
	return cmp.Or(
		validateImage(s.Image),
		s.Pull.validate(),
		validateCommand(s.Command),
		validateWords("args", s.Args),
		s.validatePlaceholder(),
		s.validateEnv(),
		execlimit.ValidateTotal(slices.Concat(s.Command, s.Args), execlimit.MeasureEnv(s.Env, s.SecretEnv)),
		s.validatePorts(),
		s.validateResources(),
		within("readiness", s.Readiness.validate(s.Ports)),
		within("liveness", s.Liveness.validate(s.Ports)),
		within("stop", s.Stop.validate()),
		s.validateStorage(),
		s.validateNeeds(),
		s.validateInit(),
		s.validateFiles(),
		s.User.validate(),
		s.validateRollout(),
		within("operator", s.Operator.validate()),
	)
}

// ValidateScale returns a NotValid error unless scale is from 0 to [MaxScale].
func ValidateScale(scale int) error {
	if scale < 0 || scale > MaxScale {
		return invalid.Errorf("scale %d: must be from 0 to %d", scale, MaxScale)
	}
	return nil
}

func within(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", field, err)
}

// isText reports whether s survives JSON and exec unchanged.
func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

const textRule = "must be UTF-8 text with no NUL"

// firstBad returns the error of the least key that has one, so that the same
// input always gets the same error.
func firstBad[V any](m map[string]V, check func(string, V) error) error {
	var (
		least string
		first error
	)
	for key, value := range m {
		if err := check(key, value); err != nil && (first == nil || key < least) {
			least, first = key, err
		}
	}
	return first
}

func validateSettings(field string, settings map[string]string) error {
	return firstBad(settings, func(key, value string) error {
		switch {
		case key == "":
			return invalid.Errorf("%s: a key must not be empty", field)
		case !isText(key) || !isText(value):
			return invalid.Errorf("%s %q: %s", field, clip(key), textRule)
		}
		return nil
	})
}

func validateImage(image string) error {
	if !isText(image) || strings.ContainsFunc(image, unicode.IsSpace) {
		return invalid.Errorf("image %q: must be text with no spaces", clip(image))
	}
	return nil
}

func (c Credentials) validate() error {
	switch {
	case (c.Username == "") != c.Password.IsZero():
		return invalid.Errorf("pull: must have both a username and a password, or neither")
	case !isText(c.Username) || !isText(c.Password.Reveal()):
		return invalid.Errorf("pull: %s", textRule)
	}
	return nil
}

func validateCommand(command []string) error {
	if len(command) > 0 && command[0] == "" {
		return invalid.Errorf("command: the program's name must not be empty")
	}
	return validateWords("command", command)
}

func validateWords(field string, words []string) error {
	for i, word := range words {
		switch {
		case Size(len(word)) >= maxWord:
			return invalid.Errorf("%s: word %d must be shorter than %s", field, i+1, maxWord)
		case !isText(word):
			return invalid.Errorf("%s: word %d %s", field, i+1, textRule)
		}
	}
	return execlimit.ValidateTotal(words, 0)
}

// maxWord bounds one argument or variable, with its closing NUL, as Linux does by default.
const maxWord = 128 * KiB

func (s Spec) validatePlaceholder() error {
	usesPort := func(word string) bool { return strings.Contains(word, "$(PORT)") }
	switch {
	case len(s.Ports) > 0:
	case slices.ContainsFunc(s.Command, usesPort):
		return invalid.Errorf("command: $(PORT) needs a port in ports")
	case slices.ContainsFunc(s.Args, usesPort):
		return invalid.Errorf("args: $(PORT) needs a port in ports")
	}
	return nil
}

func validateVariable(name, value string) error {
	odd := func(r rune) bool { return r <= ' ' || r > '~' || r == '=' }
	switch {
	case name == "" || strings.ContainsFunc(name, odd):
		return invalid.Errorf("env %q: name must be printable ASCII with no space or '='", clip(name))
	case Size(len(name)+len("=")+len(value)) >= maxWord:
		return invalid.Errorf("env %q: must be shorter than %s, with its name, or no program starts", clip(name), maxWord)
	case !isText(value):
		return invalid.Errorf("env %q: value %s", clip(name), textRule)
	}
	return nil
}

func (s Spec) validateEnv() error {
	if len(s.Env)+len(s.SecretEnv) == 0 {
		return nil
	}
	reserved := s.brokerVariables()
	check := func(name, value string) error {
		if reserved[name] {
			return invalid.Errorf("env %q: must not be set, since the broker sets it", name)
		}
		return validateVariable(name, value)
	}
	return cmp.Or(
		firstBad(s.Env, check),
		firstBad(s.SecretEnv, func(name string, value Secret) error {
			if _, twice := s.Env[name]; twice {
				return invalid.Errorf("env %q: must not be both plain and secret", clip(name))
			}
			return within("secret", check(name, value.Reveal()))
		}),
	)
}

// brokerVariables returns the variables that a broker sets for this spec.
func (s Spec) brokerVariables() map[string]bool {
	set := map[string]bool{FirstPortVariable: len(s.Ports) > 0, FilesVariable: s.HasFiles()}
	// A need may gain ports with no change to this spec.
	for _, need := range s.Needs {
		set[NeedHostVariable(need)], set[NeedPortVariable(need)] = true, true
	}
	for _, p := range s.Ports {
		set[PortVariable(p.Number)] = true
	}
	for name := range s.Storage {
		set[StorageVariable(name)] = true
	}
	return set
}

func (s Spec) validatePorts() error {
	return within("ports", validatePorts(s.Ports, func(p Port) Port { return p }))
}

func validatePorts[P any](ports []P, portOf func(P) Port) error {
	seen := make(map[Port]bool, len(ports))
	for _, p := range ports {
		port := portOf(p)
		port.Protocol = port.Protocol.OrTCP()
		switch {
		case port.Protocol != TCP && port.Protocol != UDP && port.Protocol != SCTP:
			return invalid.Errorf("protocol %q: must be tcp, udp or sctp", clip(string(port.Protocol)))
		case port.Number == 0:
			return invalid.Errorf("%s: number must be from 1 to 65535", port)
		case seen[port]:
			return invalid.Errorf("%s: must be listed once", port)
		}
		seen[port] = true
	}
	return nil
}

func (s Spec) validateResources() error {
	switch {
	case s.Requests.MilliCPU < 0 || s.Limits.MilliCPU < 0:
		return invalid.Errorf("resources: CPU must not be negative")
	case s.Limits.MilliCPU > 0 && s.Requests.MilliCPU > s.Limits.MilliCPU:
		return invalid.Errorf("resources: the CPU request must not be above its limit")
	case s.Limits.Memory > 0 && s.Requests.Memory > s.Limits.Memory:
		return invalid.Errorf("resources: the memory request must not be above its limit")
	}
	return nil
}

func (p *Probe) validate(ports []Port) error {
	switch {
	case p == nil:
		return nil
	case p.Delay < 0 || p.Period < 0 || p.Timeout < 0 || p.Failures < 0:
		return invalid.Errorf("delay, period, timeout and failures must not be negative")
	case len(p.Command) > 0 && (p.Path != "" || p.Port != 0):
		return invalid.Errorf("must have a command, or a path and port, not both")
	case len(p.Command) > 0:
		return validateCommand(p.Command)
	case !slices.ContainsFunc(ports, func(port Port) bool {
		return port.Protocol.OrTCP() == TCP && (p.Port == 0 || p.Port == port.Number)
	}):
		return invalid.Errorf("port must be one of the TCP ports in ports")
	}
	return validateURLPath(p.Path)
}

func validateURLPath(p string) error {
	if p != "" && (p[0] != '/' || !isText(p) || strings.ContainsFunc(p, unicode.IsSpace)) {
		return invalid.Errorf("path %q: must start with / and have no spaces", clip(p))
	}
	return nil
}

func (s Spec) validateStorage() error {
	if len(s.Storage) == 0 {
		return nil
	}
	paths := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s.Storage)) {
		if err := ValidateStorageName(name); err != nil {
			return err
		}
		if err := s.Storage[name].validate(); err != nil {
			return fmt.Errorf("storage %q: %w", name, err)
		}
		at := s.Storage[name].MountPath(name)
		if other, taken := paths[at]; taken {
			return invalid.Errorf("storage %q: path %q must differ from that of %q", name, at, other)
		}
		paths[at] = name
	}
	return nil
}

func (s StorageSpec) validate() error {
	if s.Path != "" && (!isText(s.Path) || !path.IsAbs(s.Path) || path.Clean(s.Path) == "/" ||
		strings.Contains(s.Path+"/", "/../")) {
		return invalid.Errorf("path %q: must be absolute, below /, and have no \"..\"", clip(s.Path))
	}
	if len(s.Import) > MaxScale {
		return invalid.Errorf("import: must have at most %d entries", MaxScale)
	}
	seen := make(map[ProviderID]bool, len(s.Import))
	for _, id := range s.Import {
		switch {
		case !isText(string(id)):
			return invalid.Errorf("import %q: %s", clip(string(id)), textRule)
		case id != "" && id != NoImport && seen[id]:
			return invalid.Errorf("import %q: must be listed once", clip(string(id)))
		}
		seen[id] = true
	}
	return cmp.Or(s.Request(0).Validate(), s.OnRemove.Validate())
}

func (o *OperatorSpec) validate() error {
	switch {
	case o == nil:
		return nil
	case o.Image == "" && len(o.Command) == 0:
		return invalid.Errorf("must have an image or a command")
	}
	return cmp.Or(
		validateImage(o.Image),
		validateCommand(o.Command),
		validateWords("args", o.Args),
		Spec{Env: o.Env, SecretEnv: o.SecretEnv}.validateEnv(),
		execlimit.ValidateTotal(slices.Concat(o.Command, o.Args), execlimit.MeasureEnv(o.Env, o.SecretEnv)),
	)
}
