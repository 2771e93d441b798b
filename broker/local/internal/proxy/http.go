//go:build linux || darwin

package proxy

import (
	"bytes"
	"strconv"
)

const (
	maxLine      = 16 << 10
	maxPipelined = 128
)

// tracker watches both directions of a connection, to know when it is between
// two HTTP/1.x exchanges. It changes no byte.
type tracker struct {
	requests, responses stream
	// open has an entry for each request that is not fully answered, which is
	// true for HEAD.
	open []bool
	// answered says that the server has spoken HTTP.
	answered bool
	// sticky says that the client must stay with this server.
	sticky bool
	// lost is set at anything that the tracker does not fully understand, and
	// nothing changes after that.
	lost bool
}

// phase is the part of a message that comes next.
type phase uint8

const (
	startLine phase = iota
	headers
	body
	chunkSize
	chunkData
	chunkEnd
	trailers
)

// stream is the progress of one direction through its current message.
type stream struct {
	phase phase
	// line is the start of a line whose end has not come.
	line []byte
	// remaining is what is left of a body or a chunk.
	remaining      uint64
	sized, chunked bool
	status         int
}

func (s *stream) atRest() bool { return s.phase == startLine && len(s.line) == 0 }

// idle reports whether every request is complete and completely answered, and
// another server could take the next.
func (t *tracker) idle() bool {
	return !t.lost && !t.sticky && len(t.open) == 0 && t.requests.atRest() && t.responses.atRest()
}

// busy reports whether an exchange has begun and is not known to have ended. The
// first request counts from the end of its first line, since until then it could
// be any protocol.
func (t *tracker) busy() bool {
	return len(t.open) > 0 || t.answered && !t.lost && !t.requests.atRest()
}

func (t *tracker) request(data []byte)  { t.feed(&t.requests, data) }
func (t *tracker) response(data []byte) { t.feed(&t.responses, data) }

func (t *tracker) feed(s *stream, data []byte) {
	for len(data) > 0 && !t.lost {
		if s.phase == body || s.phase == chunkData {
			n := min(s.remaining, uint64(len(data)))
			data = data[n:]
			switch s.remaining -= n; {
			case s.remaining > 0:
			case s.phase == body:
				t.finish(s)
			default:
				s.phase = chunkEnd
			}
			continue
		}
		line, rest, whole := bytes.Cut(data, []byte("\n"))
		if t.lost = len(s.line)+len(line) > maxLine; t.lost {
			return
		}
		if !whole || len(s.line) > 0 {
			s.line = append(s.line, line...)
			line = s.line
		}
		if whole {
			s.line = s.line[:0]
			t.lost = !t.takeLine(s, bytes.TrimSuffix(line, []byte("\r")))
		}
		data = rest
	}
}

// takeLine reports whether it understood the line.
func (t *tracker) takeLine(s *stream, line []byte) bool {
	switch s.phase {
	case startLine:
		s.phase = headers
		if s == &t.requests {
			return t.takeRequestLine(line)
		}
		return t.takeStatusLine(line)
	case headers:
		if len(line) == 0 {
			return t.beginBody(s)
		}
		return t.takeHeader(s, line)
	case chunkSize:
		size, _, _ := bytes.Cut(line, []byte(";"))
		var err error
		s.phase = chunkData
		if s.remaining, err = strconv.ParseUint(string(size), 16, 64); s.remaining == 0 {
			s.phase = trailers
		}
		return err == nil
	case chunkEnd:
		s.phase = chunkSize
		return len(line) == 0
	default:
		if len(line) == 0 {
			t.finish(s)
		}
		return true
	}
}

func (t *tracker) takeRequestLine(line []byte) bool {
	isOld := bytes.HasSuffix(line, []byte(" HTTP/1.0"))
	if !isOld && !bytes.HasSuffix(line, []byte(" HTTP/1.1")) || bytes.HasPrefix(line, []byte("CONNECT ")) {
		return false
	}
	t.sticky = t.sticky || isOld
	t.open = append(t.open, bytes.HasPrefix(line, []byte("HEAD ")))
	return len(t.open) <= maxPipelined
}

func (t *tracker) takeStatusLine(line []byte) bool {
	const switchingProtocols = 101
	version, rest, _ := bytes.Cut(line, []byte(" "))
	ok := bytes.HasPrefix(version, []byte("HTTP/1."))
	t.answered = t.answered || ok
	t.sticky = t.sticky || string(version) != "HTTP/1.1"
	code, _, _ := bytes.Cut(rest, []byte(" "))
	status, _ := strconv.Atoi(string(code))
	t.responses.status = status
	if !ok || status == switchingProtocols {
		t.open = nil // What follows is not HTTP.
	}
	return len(t.open) > 0 && status >= 100
}

func (t *tracker) takeHeader(s *stream, line []byte) bool {
	name, value, ok := bytes.Cut(line, []byte(":"))
	value = bytes.TrimSpace(value)
	switch {
	case !ok || bytes.ContainsAny(name, " \t"):
		return false
	case is(name, "Content-Length"):
		size, err := strconv.ParseUint(string(value), 10, 64)
		ok = err == nil && !s.sized && !s.chunked
		s.sized, s.remaining = true, size
	case is(name, "Transfer-Encoding"):
		ok = is(value, "chunked") && !s.sized && !s.chunked
		s.chunked = true
	case is(name, "Connection"):
		// The client may be waiting to see this server close.
		t.sticky = t.sticky || bytes.Contains(bytes.ToLower(value), []byte("close"))
	case is(name, "Authorization"):
		// These schemes log in the connection, and not the request.
		scheme, _, _ := bytes.Cut(value, []byte(" "))
		t.sticky = t.sticky || is(scheme, "NTLM") || is(scheme, "Negotiate")
	}
	return ok
}

func is(text []byte, word string) bool {
	return len(text) == len(word) && bytes.EqualFold(text, []byte(word))
}

// beginBody follows RFC 9112, section 6.3.
func (t *tracker) beginBody(s *stream) bool {
	isResponse := s == &t.responses
	switch {
	case isResponse && s.status < 200:
		*s = stream{line: s.line} // The real response is still to come.
	case isResponse && (t.open[0] || s.status == 204 || s.status == 304):
		t.finish(s)
	case s.chunked:
		s.phase = chunkSize
	case s.remaining > 0:
		s.phase = body
	case isResponse && !s.sized:
		return false // It lasts until the server closes.
	default:
		t.finish(s)
	}
	return true
}

func (t *tracker) finish(s *stream) {
	*s = stream{line: s.line}
	if s == &t.responses {
		t.open = t.open[:copy(t.open, t.open[1:])]
	}
}
