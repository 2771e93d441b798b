package modelfile

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/chandler-go/chandler/state"
)

var (
	amount     = regexp.MustCompile(`^\+?(\d+(?:\.\d+)?|\.\d+)[\s\p{Zs}]*([a-z]*)$`)
	sizeUnit   = regexp.MustCompile(`^(?:([kmgtpe])(i?)b?|b|bytes?|)$`)
	aroundUnit = regexp.MustCompile(`[\s\p{Zs}]*([a-zµ]+)[\s\p{Zs}]*`)
)

// numeral returns the token of a value that starts with a number.
func numeral(v *value) (string, error) {
	text, err := token(v)
	switch {
	case err != nil:
		return "", err
	case len(text) > 64:
		return "", v.mustBe("at most 64 characters")
	case text[0] == '-':
		return "", v.errorf("%s must not be negative", quote(v.node.Value))
	}
	return text, refuseOctal(v, text)
}

func refuseOctal(v *value, text string) error {
	text = strings.TrimPrefix(text, "+")
	if len(text) > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9' {
		return v.errorf("%s could be octal or decimal; write it with no leading zero", quote(v.node.Value))
	}
	return nil
}

// wholeUpTo returns a parser of whole numbers from 0 to limit.
func wholeUpTo(limit int) func(*value) (int, error) {
	return func(v *value) (int, error) {
		text, err := numeral(v)
		if err != nil {
			return 0, err
		}
		// Programs that write JSON turn 2 into 2.0, but 2.000 may be thousands.
		n, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
		if err != nil || n > limit {
			return 0, v.mustBe(fmt.Sprintf("a whole number from 0 to %d, in plain digits", limit))
		}
		return n, nil
	}
}

// quantity splits a value into an exact number and a lower-case unit.
func quantity(v *value, form string) (*big.Rat, string, error) {
	text, err := numeral(v)
	if err != nil {
		return nil, "", err
	}
	parts := amount.FindStringSubmatch(text)
	if parts == nil {
		return nil, "", v.mustBe(form)
	}
	number, _ := new(big.Rat).SetString(parts[1])
	return number, parts[2], nil
}

// size reads a number of bytes, rounding up.
func size(v *value) (state.Size, error) {
	const form = "a size such as 64MiB, 1.5GiB or 1G"
	number, unit, err := quantity(v, form)
	if err != nil {
		return 0, err
	}
	parts := sizeUnit.FindStringSubmatch(unit)
	if parts == nil || parts[1] == "" && !number.IsInt() {
		return 0, v.mustBe(form)
	}
	step := big.NewRat(1000, 1)
	if parts[2] == "i" {
		step.SetInt64(1024)
	}
	if parts[1] != "" {
		for range 1 + strings.Index("kmgtpe", parts[1]) {
			number.Mul(number, step)
		}
	}
	bytes := new(big.Int).Quo(number.Num(), number.Denom())
	if !number.IsInt() {
		bytes.Add(bytes, big.NewInt(1))
	}
	if !bytes.IsUint64() {
		return 0, v.mustBe("less than 16EiB")
	}
	return state.Size(bytes.Uint64()), nil
}

func milliCPU(v *value) (int64, error) {
	const form = "a number of cores, such as 2, 0.5 or 500m, in steps of 1m"
	number, unit, err := quantity(v, form)
	if err != nil {
		return 0, err
	}
	if unit == "" {
		number.Mul(number, big.NewRat(1000, 1))
	}
	if unit != "" && unit != "m" || !number.IsInt() || !number.Num().IsInt64() {
		return 0, v.mustBe(form)
	}
	return number.Num().Int64(), nil
}

func printMilliCPU(n int64) any { return fmt.Sprintf("%dm", n) }

func duration(v *value) (time.Duration, error) {
	text, err := numeral(v)
	if err != nil {
		return 0, err
	}
	d, err := time.ParseDuration(aroundUnit.ReplaceAllString(text, "$1"))
	if err != nil {
		return 0, v.mustBe("a time with its unit, such as 500ms, 5s or 1m30s")
	}
	return d, nil
}

// portNumber reads text, which is a part of v; form says what v should be.
func portNumber(v *value, text, form string) (uint16, error) {
	text = strings.TrimSuffix(strings.TrimSpace(text), ".0")
	if err := refuseOctal(v, text); err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(text, 10, 64)
	switch {
	case err != nil:
		return 0, v.mustBe(form)
	case n == 0 || n > math.MaxUint16:
		return 0, v.mustBe("a port from 1 to 65535")
	}
	return uint16(n), nil
}

func plainPort(v *value) (uint16, error) {
	text, err := token(v)
	if err != nil {
		return 0, err
	}
	return portNumber(v, strings.TrimSuffix(text, "/tcp"), "a TCP port such as 8080")
}

// cutProtocol returns what is before the slash in v, and the protocol after it.
func cutProtocol(v *value) (string, state.Protocol, error) {
	text, err := token(v)
	if err != nil {
		return "", "", err
	}
	numbers, name, found := strings.Cut(text, "/")
	if !found {
		return numbers, state.TCP, nil
	}
	protocol := state.Protocol(strings.TrimSpace(name))
	if protocol != state.TCP && protocol != state.UDP && protocol != state.SCTP {
		return "", "", v.mustBe("one port, with the protocol tcp, udp or sctp")
	}
	return numbers, protocol, nil
}

func port(v *value) (state.Port, error) {
	text, protocol, err := cutProtocol(v)
	if err != nil {
		return state.Port{}, err
	}
	number, err := portNumber(v, text, "one port, such as 8080 or 53/udp; several go in a list, and outside ports in expose")
	return state.Port{Number: number, Protocol: protocol}, err
}

func exposedPort(v *value) (state.ExposedPort, error) {
	const form = "one port, such as 80, 53/udp or 80:8080 (outside:target); several go in a list"
	text, protocol, err := cutProtocol(v)
	if err != nil {
		return state.ExposedPort{}, err
	}
	exposed := state.ExposedPort{Protocol: protocol}
	outside, target, hasTarget := strings.Cut(text, ":")
	if exposed.Number, err = portNumber(v, outside, form); err == nil && hasTarget {
		exposed.Target, err = portNumber(v, target, form)
	}
	return exposed, err
}

// portList reads ports, each of which must have its own number and protocol.
func portList[P any](v *value, parse func(*value) (P, error), identity func(P) state.Port) ([]P, error) {
	seen := map[state.Port]bool{}
	return listOf(v, func(item *value) (P, error) {
		p, err := parse(item)
		switch {
		case err != nil:
			return p, err
		case seen[identity(p)]:
			return p, item.mustBe("listed once")
		case len(seen) == maxPorts:
			return p, item.errorf("must have at most %d entries", maxPorts)
		}
		seen[identity(p)] = true
		return p, nil
	})
}
