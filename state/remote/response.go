package remote

import (
	"net/http"
	"time"
)

// response writes lines of JSON. Its deadlines replace the server's, which would end a stream.
// A ResponseWriter that has no deadlines is used without them.
type response struct {
	writer     http.ResponseWriter
	controller *http.ResponseController
	timeout    time.Duration
	// isStarted says that the status has been sent.
	isStarted, hasWriteDeadline bool
}

func newResponse(w http.ResponseWriter, timeout time.Duration) *response {
	out := &response{writer: w, controller: http.NewResponseController(w), timeout: timeout}
	_ = out.controller.SetReadDeadline(time.Now().Add(timeout))
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise buffer a stream.
	return out
}

func (out *response) clearReadDeadline() { _ = out.controller.SetReadDeadline(time.Time{}) }

// writeLine fails if the agent has not accepted all lines since the last flush within the timeout.
func (out *response) writeLine(line []byte) error {
	if !out.hasWriteDeadline {
		_ = out.controller.SetWriteDeadline(time.Now().Add(out.timeout))
	}
	out.isStarted, out.hasWriteDeadline = true, true
	_, err := out.writer.Write(line)
	return err
}

// send writes messages of a stream, and flushes them.
func (out *response) send[M any](messages ...M) error {
	for i := range messages {
		line, err := encodeLine(&messages[i])
		if err == nil {
			err = out.writeLine(line)
		}
		if err != nil {
			return err
		}
	}
	err := out.controller.Flush()
	if err == nil {
		_ = out.controller.SetWriteDeadline(time.Time{})
		out.hasWriteDeadline = false
	}
	return err
}

// writeError refuses the request, or ends its stream.
func (out *response) writeError(cause error) {
	if !out.isStarted {
		out.writer.WriteHeader(getHTTPStatus(cause))
	}
	if line, err := encodeLine(&result[struct{}]{Error: encodeError(cause)}); err == nil {
		_ = out.writeLine(line) // The agent may be gone.
	}
}
