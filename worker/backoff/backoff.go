package backoff

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/juju/errors"
)

const (
	defaultMin    = 100 * time.Millisecond
	defaultMax    = 30 * time.Second
	defaultFactor = 2
	defaultJitter = 0.2
)

// NoJitter is the [Policy.Jitter] that makes every delay exact.
const NoJitter = -1

// Policy is a capped exponential delay. The zero value works.
type Policy struct {
	// Min is the delay after the first failure, and Max the longest delay.
	// They default to 100ms and 30s. A default gives way to the other field:
	// Policy{Min: time.Minute} always waits about a minute.
	Min, Max time.Duration

	// Factor multiplies the delay after each further failure. Default 2.
	Factor float64

	// Jitter is the largest share of a delay that is taken off at random, so
	// that things which failed together do not retry together. It is at most
	// 1, or [NoJitter]. Default 0.2.
	Jitter float64

	// Immediate is how many failures in a row are retried with no delay before
	// Min applies. Default 0.
	Immediate int
}

// Validate returns a NotValid error that names the first bad field.
func (p Policy) Validate() error {
	var rule string
	switch {
	case p.Min < 0:
		rule = "Min must not be negative"
	case p.Max < 0:
		rule = "Max must not be negative"
	case p.Max != 0 && p.Min > p.Max:
		rule = "Min must not be above Max"
	case p.Factor != 0 && !(p.Factor >= 1):
		rule = "Factor must be at least 1"
	case p.Jitter != NoJitter && !(p.Jitter >= 0 && p.Jitter <= 1):
		rule = "Jitter must be from 0 to 1, or NoJitter"
	case p.Immediate < 0:
		rule = "Immediate must not be negative"
	default:
		return nil
	}
	return errors.NewNotValid(nil, rule)
}

// Delay returns how long to wait after the given number of failures in a row.
// It is zero for no failures, and never above Max. A field that Validate would
// refuse counts as unset.
func (p Policy) Delay(failures int) time.Duration {
	if failures <= max(p.Immediate, 0) {
		return 0
	}
	steps := failures - max(p.Immediate, 0) - 1
	p = p.withDefaults()

	// Floats saturate where durations would wrap.
	delay := p.Max
	if grown := float64(p.Min) * math.Pow(p.Factor, float64(steps)); grown < float64(p.Max) {
		delay = min(time.Duration(grown), p.Max)
	}
	if p.Jitter > 0 {
		if cut := p.Jitter * rand.Float64() * float64(delay); cut < float64(delay) {
			delay -= time.Duration(cut)
		}
	}
	return delay
}

func (p Policy) withDefaults() Policy {
	if p.Max <= 0 {
		p.Max = max(defaultMax, p.Min)
	}
	if p.Min <= 0 {
		p.Min = defaultMin
	}
	if !(p.Factor >= 1) {
		p.Factor = defaultFactor
	}
	if p.Jitter != NoJitter && !(p.Jitter > 0 && p.Jitter <= 1) {
		p.Jitter = defaultJitter
	}
	return p
}
