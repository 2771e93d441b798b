package modelfile

import (
	"fmt"
	"net/netip"

	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/state"
)

func exposureKeys(e *state.Exposure) []field {
	hasPorts := func() bool { return e.Ports != nil }
	return checkEach(func(v *value) error { return v.blame(e.Validate()) },
		key("port", &e.Ports, plain(exposedPorts)).neverPrinted(),
		key("ports", &e.Ports, list(exposedPorts, printExposedPort)).
			refusedIf(hasPorts, `must not be given with "port"; keep one`),
		key("hostname", &e.Hostname, plain(setting)),
		key("path", &e.Path, plain(setting)),
		key("target", &e.Target, plain(plainPort)).
			refusedIf(hasPorts, `goes with a hostname; for a port write outside:target, as in "port: 80:8080"`),
		key("tls-secret", &e.TLSSecret, plain(setting)),
		key("service", &e.Service, plain(setting)),
		key("annotations", &e.Annotations, plain(textMap)),
		key("options", &e.Options, plain(textMap)),
		key("from", &e.Sources, plain(sources)).printedAfter("tls-secret"),
	)
}

// exposure returns nil for a closed application. To package state an empty
// field means "all", so no empty value is let through as one.
func exposure(v *value) (*state.Exposure, error) {
	e := new(state.Exposure)
	if v.node.Kind != yaml.MappingNode {
		open, err := boolean(v)
		switch {
		case err != nil:
			return nil, v.errorf("must be true, false or a mapping such as {port: 8080}")
		case !open:
			return nil, nil
		}
		return e, nil
	}
	return e, v.fields(exposureKeys(e))
}

func printExposure(e *state.Exposure) any {
	if e == nil {
		return false
	}
	if printed := printFields(exposureKeys(e)); len(printed) > 0 {
		return printed
	}
	return true
}

func printExposedPort(p state.ExposedPort) string {
	text := fmt.Sprint(p.Number)
	if p.Target != 0 {
		text += fmt.Sprint(":", p.Target)
	}
	return text + "/" + string(p.Protocol.OrTCP())
}

func exposedPorts(v *value) ([]state.ExposedPort, error) {
	list, err := portList(v, exposedPort, func(p state.ExposedPort) state.Port {
		return state.Port{Number: p.Number, Protocol: p.Protocol}
	})
	if err == nil && len(list) == 0 {
		err = v.errorf(`is empty, which would open every port of the service; name a port, or write "expose: false"`)
	}
	return list, err
}

func sources(v *value) ([]netip.Prefix, error) {
	list, err := listOf(v, sourceRange)
	if err == nil && len(list) == 0 {
		err = v.errorf(`is empty, which would open the application to all; list addresses, leave it out to allow all, or write "expose: false"`)
	}
	return list, err
}

func sourceRange(v *value) (netip.Prefix, error) {
	text, err := token(v)
	if err != nil {
		return netip.Prefix{}, err
	}
	prefix, err := netip.ParsePrefix(text)
	if address, notBare := netip.ParseAddr(text); notBare == nil && address.Zone() == "" {
		prefix = netip.PrefixFrom(address, address.BitLen())
	} else if err != nil {
		return netip.Prefix{}, v.mustBe("one address or range, such as 192.0.2.7 or 10.0.0.0/8, with no leading zeros; several go in a list")
	}
	return prefix, v.blame(state.Exposure{Sources: []netip.Prefix{prefix}}.Validate())
}
