//go:build linux || darwin

package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/broker/local/internal/process"
	"github.com/chandler-go/chandler/state"
)

const (
	defaultProbeTimeout  = time.Second
	defaultProbeFailures = 3
)

// errNotProbed is the kind of a check that says nothing about the unit.
var errNotProbed = errors.New("the host could not make the probe")

// hostErrors are those of a host that has run out of something.
var hostErrors = []error{
	syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.ENOSPC, syscall.EAGAIN, syscall.EADDRNOTAVAIL, process.ErrOwner,
}

// pace is how a kind of probe is timed.
type pace struct {
	kind string
	// period is the default time between checks.
	period time.Duration
	// eager checks often until the first pass, and reports failures until then at
	// once, since they only explain a unit that is not yet ready.
	eager bool
}

var (
	readinessPace = pace{kind: "readiness", period: 2 * time.Second, eager: true}
	livenessPace  = pace{kind: "liveness", period: 5 * time.Second}
)

// probeResult is the outcome of one check.
type probeResult struct {
	// err is nil for a pass.
	err error
	// tolerated says that too few checks have failed in a row for the probe to have failed.
	tolerated bool
}

// probe checks the process until ctx ends. It sends each result that differs from the last.
func (a *attempt) probe(ctx context.Context, probe state.Probe, pace pace, results chan<- probeResult) {
	log := probeLog{log: a.unit.log, kind: pace.kind}
	period, allowed := cmp.Or(probe.Period, pace.period), cmp.Or(probe.Failures, defaultProbeFailures)
	eager, failures, sent := pace.eager, 0, "nothing"
	warned := false
	for wait := time.Until(a.began.Add(probe.Delay)); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		var output tailBuffer
		err := a.check(ctx, probe, &output)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errNotProbed) {
			if !warned {
				a.unit.broker.config.Logger.Warn("cannot probe a unit", "unit", a.unit.name, "error", err)
			}
			if warned = true; !eager {
				wait = period
				continue
			}
		}
		if failures++; err == nil {
			eager, failures = false, 0
		}
		log.record(err, output.String())
		result := probeResult{err: err, tolerated: err != nil && !eager && failures < allowed}
		if text := fmt.Sprint(result.err, result.tolerated); text != sent {
			select {
			case <-ctx.Done():
				return
			case results <- result:
				sent = text
			}
		}
		if wait = period; eager {
			wait = min(max((time.Since(a.began)-probe.Delay)/8, 10*time.Millisecond), period)
		}
	}
}

// check runs a probe once. The same fault gives the same text each time. output gets
// what a command prints, or the body of a failed HTTP response.
func (a *attempt) check(ctx context.Context, probe state.Probe, output io.Writer) error {
	timeout := cmp.Or(probe.Timeout, defaultProbeTimeout)
	address := a.ports.address(cmp.Or(probe.Port, a.unit.template.tcpPort())).String()
	var subject string
	var err error
	switch {
	case len(probe.Command) > 0:
		subject, err = probe.Command[0], a.run(ctx, probe.Command, timeout, output)
	case probe.Path != "":
		subject, err = "GET "+probe.Path+" at "+address, get(ctx, address, probe.Path, timeout, output)
	default:
		subject, err = address, connect(ctx, address, timeout)
	}
	switch {
	case err == nil:
		return nil
	case slices.ContainsFunc(hostErrors, func(kind error) bool { return errors.Is(err, kind) }):
		return fmt.Errorf("%w: %w", errNotProbed, rootCause(err))
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%s: no answer in %v", subject, timeout)
	}
	return fmt.Errorf("%s: %w", subject, rootCause(err))
}

// run runs a probe's command as it does the unit's, and leaves nothing of it. The
// time that the host takes to start it is not the unit's.
func (a *attempt) run(ctx context.Context, args []string, timeout time.Duration, output io.Writer) error {
	command := a.command
	command.Args, command.Output = args, output
	p, err := a.unit.broker.runner.StartBrief(command)
	if err != nil {
		return err
	}
	select {
	case <-p.Exited():
		err = p.Err()
	case <-time.After(timeout):
		err = context.DeadlineExceeded
	case <-ctx.Done():
		err = ctx.Err()
	}
	return cmp.Or(p.Kill(), err)
}

func connect(ctx context.Context, address string, timeout time.Duration) error {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// get passes on a status below 400. It follows no redirect and uses no proxy, so
// a probe reaches nothing but its unit.
func get(ctx context.Context, address, path string, timeout time.Duration, output io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	target, err := url.ParseRequestURI(path)
	if err != nil {
		target = &url.URL{Path: path}
	}
	target.Scheme, target.Host = "http", address
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{"User-Agent": {"chandler-probe"}}}
	transport := &http.Transport{DisableKeepAlives: true}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if _, isNetwork := errors.AsType[net.Error](err); err != nil && !isNetwork && ctx.Err() == nil {
		return errors.New("no HTTP response") // The error would quote the unit's output.
	}
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusBadRequest {
		_, _ = io.CopyN(output, response.Body, maxProbeOutput) // The status decides, however the body ends.
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}
