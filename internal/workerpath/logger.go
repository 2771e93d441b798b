package workerpath

import (
	"context"
	"log/slog"
	"slices"
)

// LogKey is the attribute that holds a worker's path in a log line.
const LogKey = "worker"

// Logger returns a logger whose lines have n's path. They go to the logger of the
// nearest supervisor above n, or else to slog.Default().
func (n *Node) Logger() *slog.Logger {
	if n == nil {
		return slog.Default()
	}
	return slog.New(pathHandler{node: n, fallback: slog.Default()})
}

// pathHandler finds the path and the destination for each line, since a worker may
// take its logger before it has an owner.
type pathHandler struct {
	node     *Node
	fallback *slog.Logger
	// steps are the calls of WithAttrs and WithGroup so far.
	steps []func(slog.Handler) slog.Handler
}

func (h pathHandler) destination() slog.Handler {
	for n := h.node; n != nil; n = n.owner.Load() {
		if n.settings != nil && n.settings.logger != nil {
			return n.settings.logger.Handler()
		}
	}
	return h.fallback.Handler()
}

func (h pathHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.destination().Enabled(ctx, level)
}

func (h pathHandler) Handle(ctx context.Context, record slog.Record) error {
	out := h.destination()
	if path := h.node.Path(); path != "" {
		out = out.WithAttrs([]slog.Attr{slog.String(LogKey, path)})
	}
	for _, step := range h.steps {
		out = step(out)
	}
	return out.Handle(ctx, record)
}

func (h pathHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.with(func(out slog.Handler) slog.Handler { return out.WithAttrs(slices.Clone(attrs)) })
}

func (h pathHandler) WithGroup(name string) slog.Handler {
	return h.with(func(out slog.Handler) slog.Handler { return out.WithGroup(name) })
}

func (h pathHandler) with(step func(slog.Handler) slog.Handler) slog.Handler {
	h.steps = append(slices.Clip(h.steps), step)
	return h
}
