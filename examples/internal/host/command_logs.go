package host

import (
	"context"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// runningBroker is a broker that is running. stopping ends before the broker does.
type runningBroker struct {
	Broker
	stopping context.Context
}

// publishBroker lets commands use the broker until ctx ends.
func (h *host) publishBroker(ctx context.Context) error {
	h.activeBroker.Store(&runningBroker{h.cloud.Broker, ctx})
	defer h.activeBroker.Store(nil)
	worker.Ready(ctx)
	<-ctx.Done()
	return ctx.Err()
}

// explainMissingBroker says what to do about logs that cannot be read from this process.
func (h *host) explainMissingBroker() error {
	if status := h.newBaseStatus(); !status.Leader {
		return newNotLeaderError(status.LeaderName, "read logs")
	}
	return errors.New("the host is starting or stopping, and its broker is not running")
}

func (h *host) onLogs(ctx context.Context, request login.Request, output io.Writer) error {
	app, err := h.findApplication(ctx, request.Application)
	if err != nil {
		return err
	}
	activeBroker := h.activeBroker.Load()
	if activeBroker == nil {
		return h.explainMissingBroker()
	}
	reader, ok := broker.As[broker.LogReader](activeBroker.Broker)
	if !ok {
		return errors.New("this host's broker cannot read logs")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(activeBroker.stopping, cancel)()

	printer := logPrinter{output: output, prefix: request.Logs.Unit == "" && hasSeveralUnits(app.Workload)}
	err = reader.Logs(ctx, app.Ref, request.Logs, printer.print)
	switch {
	case err == nil && !request.Logs.Follow:
		return nil
	case activeBroker.stopping.Err() != nil && h.Store.IsShared():
		return errors.New("this replica is stopping, or no longer leads: run this command on the one that does")
	case activeBroker.stopping.Err() != nil:
		return errStopping
	case err == nil:
		return context.Cause(ctx) // It is nil if the application has been removed.
	}
	return err
}

func hasSeveralUnits(w state.Workload) bool {
	operator := w.Report.Operator.Value
	return w.Scale > 1 || len(w.Report.Units) > 1 || operator != "" && operator != state.StatusTerminated
}

// logPrinter writes lines for a terminal.
type logPrinter struct {
	output io.Writer
	// prefix says to name each line's unit. It is set permanently when a second unit appears.
	prefix bool
	last   string
}

func (p *logPrinter) print(line broker.LogLine) error {
	p.prefix, p.last = p.prefix || p.last != "" && p.last != line.Unit, line.Unit
	text := strings.TrimSuffix(line.Text, "\r")
	if p.prefix {
		text = line.Unit + " | " + text
	}
	_, err := io.WriteString(p.output, escapeText(text)+"\n")
	return err
}

// escapeText replaces control characters and invalid UTF-8 with the escapes of a Go string.
func escapeText(text string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			safe.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}
