package login

import (
	"context"
	"encoding/json"
	"io"

	"github.com/juju/errors"
)

// Part is a piece of the answer to an owner's command, which is a stream of these as JSON.
// The last has Done, so an answer that was cut short is never taken for a whole one.
type Part struct {
	// Text is for standard output.
	Text string `json:"text,omitempty"`
	Done bool   `json:"done,omitempty"`
	// Failure is why the command has failed, if it has.
	Failure Failure `json:"failure,omitempty"`
}

// Failure is the error of a command that has reached its host.
type Failure string

func (f Failure) Error() string { return string(f) }

// ErrCutShort says that a host began to answer, and did not finish.
const ErrCutShort = errors.ConstError("the host went away before it had finished its answer")

// Command runs one of the owner's commands, and copies its output as that comes. Once the
// host has begun to answer, only ctx bounds it.
func (c Client) Command(ctx context.Context, address string, route Route, request Request, output io.Writer) error {
	body, err := c.post(ctx, address, route, request)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for parts := json.NewDecoder(body); ; {
		var part Part
		if parts.Decode(&part) != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return ErrCutShort
		}
		switch {
		case part.Failure != "":
			return part.Failure
		case part.Done:
			return nil
		}
		if _, err := io.WriteString(output, part.Text); err != nil {
			return Failure(err.Error())
		}
	}
}
