package redact

import (
	"context"
	"log/slog"
	"slices"
)

// NewHandler returns a handler that applies [Text] to each message, and to each attribute
// that is a string or an error, and then calls next.
func NewHandler(next slog.Handler, secrets []string) slog.Handler { return handler{next, secrets} }

type handler struct {
	slog.Handler
	secrets []string
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	redacted := slog.NewRecord(record.Time, record.Level, Text(record.Message, h.secrets), record.PC)
	redacted.AddAttrs(h.redactAttrs(slices.Collect(record.Attrs))...)
	return h.Handler.Handle(ctx, redacted)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(h.redactAttrs(attrs)), h.secrets}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.secrets}
}

func (h handler) redactAttrs(attrs []slog.Attr) []slog.Attr {
	attrs = slices.Clone(attrs)
	for i, attr := range attrs {
		switch value := attr.Value.Resolve().Any().(type) {
		case string:
			attrs[i].Value = slog.StringValue(Text(value, h.secrets))
		case error:
			attrs[i].Value = slog.StringValue(Text(value.Error(), h.secrets))
		case []slog.Attr:
			attrs[i].Value = slog.GroupValue(h.redactAttrs(value)...)
		}
	}
	return attrs
}
