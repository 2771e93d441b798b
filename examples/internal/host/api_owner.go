package host

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/login"
)

const (
	// maxCommandSize is enough for the largest model file, in base64.
	maxCommandSize = 24 << 20
	// CommandTimeout bounds a command that is not meant to wait.
	CommandTimeout = time.Minute

	errStopping = errors.ConstError("the host is stopping")
)

// commandHandler is the host's side of a command. What it writes goes to the command's standard
// output, and its error makes the command fail.
type commandHandler func(ctx context.Context, request login.Request, output io.Writer) error

// requireOwnerToken accepts only callers that can read the data directory, which no web page
// can. The handler's context ends when its caller disconnects, or as soon as serving ends.
func (a *api) requireOwnerToken(serving context.Context, run commandHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// This comes first, so that nobody else can make the host read a large body.
		if _, token, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(token), []byte(a.token.Reveal())) != 1 {
			a.logger.Warn("refused", "route", r.Pattern, "from", r.RemoteAddr)
			http.Error(w, errRefused.Error(), http.StatusUnauthorized)
			return
		}
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(CommandTimeout)) // At worst the shorter one stays.
		var request login.Request
		// The server notices a caller that has gone only once the body is read to its end.
		if body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCommandSize)); err != nil || json.Unmarshal(body, &request) != nil {
			http.Error(w, "the body must be a JSON object of at most 24MiB", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/jsonl")
		if control.Flush() != nil {
			return
		}

		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		defer context.AfterFunc(serving, func() { cancel(errStopping) })()
		parts := partWriter{json.NewEncoder(w), control}
		err := run(ctx, request, parts)
		if err != nil && serving.Err() != nil {
			err = errStopping
		}
		a.logger.Debug("answered", "route", r.Pattern, "from", r.RemoteAddr)
		_ = parts.send(login.Part{Done: true, Failure: login.Failure(console.ToOneLine(formatError(err)))}) // Only a caller that has gone makes this fail.
	})
}

// partWriter sends each write at once. A slow reader delays only its own command.
type partWriter struct {
	encoder *json.Encoder
	control *http.ResponseController
}

func (p partWriter) Write(text []byte) (int, error) {
	if err := p.send(login.Part{Text: string(text)}); err != nil {
		return 0, err
	}
	return len(text), nil
}

func (p partWriter) send(part login.Part) error {
	if err := p.encoder.Encode(part); err != nil {
		return err
	}
	return p.control.Flush()
}
