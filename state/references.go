package state

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// NeedReference is a use in a spec of a variable of the form that needs give.
type NeedReference struct {
	// Variable is like "QUEUE_PORT_15672", and Application like "queue".
	Variable, Application string
	// Port is the declared port that the variable names, and zero for _HOST and _PORT.
	Port uint16
}

// NeedNumberedPortVariable returns the variable that holds the port at which one of a need's
// declared ports is reached. A broker sets it only for a spec that refers to it.
func NeedNumberedPortVariable(need string, declared uint16) string {
	return NeedPortVariable(need) + "_" + strconv.Itoa(int(declared))
}

var needReferencePattern = regexp.MustCompile(`\$?\$\((([A-Z][A-Z0-9_]*)_(?:HOST|PORT|PORT_([1-9][0-9]{0,4})))\)`)

// FindNeedReferences returns, sorted and distinct, each $(NAME_HOST), $(NAME_PORT) and
// $(NAME_PORT_<number>) in the text that a broker expands, whether or not NAME is in Needs.
func (s Spec) FindNeedReferences() (references []NeedReference) {
	scan := func(texts ...string) {
		for _, text := range texts {
			if !strings.Contains(text, "_HOST)") && !strings.Contains(text, "_PORT") {
				continue
			}
			for _, match := range needReferencePattern.FindAllStringSubmatch(text, -1) {
				port, err := strconv.ParseUint(cmp.Or(match[3], "0"), 10, 16)
				storage, isStorage := strings.CutPrefix(toName(match[1]), "storage-")
				if _, listed := s.Storage[storage]; err == nil && !strings.HasPrefix(match[0], "$$") && !(isStorage && listed) {
					references = append(references, NeedReference{match[1], toName(match[2]), uint16(port)})
				}
			}
		}
	}
	scan(s.Command...)
	scan(s.Args...)
	for _, command := range s.Init {
		scan(command...)
	}
	for _, probe := range []*Probe{s.Readiness, s.Liveness} {
		if probe != nil {
			scan(probe.Command...)
		}
	}
	for _, texts := range []map[string]string{s.Env, s.Files} {
		for _, text := range texts {
			scan(text)
		}
	}
	for _, secrets := range []map[string]Secret{s.SecretEnv, s.SecretFiles} {
		for _, secret := range secrets {
			scan(secret.Reveal())
		}
	}
	slices.SortFunc(references, func(a, b NeedReference) int { return cmp.Compare(a.Variable, b.Variable) })
	return slices.Compact(references)
}

// FindNeedPorts returns the references to numbered ports of the spec's own needs.
func (s Spec) FindNeedPorts() []NeedReference {
	if len(s.Needs) == 0 {
		return nil
	}
	return slices.DeleteFunc(s.FindNeedReferences(), func(r NeedReference) bool { return r.Port == 0 || !slices.Contains(s.Needs, r.Application) })
}

// toName undoes upperSnake.
func toName(variable string) string { return strings.ToLower(strings.ReplaceAll(variable, "_", "-")) }
