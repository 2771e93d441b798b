//go:build linux || darwin

package proxy

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTrackerKnowsWhenAConnectionCanMoveAndWhenItIsBusy(t *testing.T) {
	const (
		get = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
		ok  = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
	)
	for name, c := range map[string]struct {
		request, response string
		idle, busy        bool
	}{
		"answered":           {get, ok, true, false},
		"unanswered":         {get, "", false, true},
		"half answered":      {get, ok[:len(ok)-1], false, true},
		"pipelined":          {get + get, ok, false, true},
		"next has begun":     {get + "G", ok, false, true},
		"body still to come": {"POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\nabc", ok, false, true},
		"chunked":            {get, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n", true, false},
		"head":               {"HEAD / HTTP/1.1\r\n\r\n", ok[:len(ok)-2], true, false},
		"continue":           {get, "HTTP/1.1 100 Continue\r\n\r\n", false, true},
		"until close":        {get, "HTTP/1.1 200 OK\r\n\r\n", false, true},
		"upgraded":           {get, "HTTP/1.1 101 Switching Protocols\r\n\r\n", false, false},
		"logged in":          {"GET / HTTP/1.1\r\nAuthorization: NTLM x\r\n\r\n", ok, false, false},
		"another protocol":   {"PING\r\n", "+PONG\r\n", false, false},
		"binary protocol":    {"\x00\x00\x00\x08", "N", false, false},
		"tunnel":             {"CONNECT x:1 HTTP/1.1\r\n\r\n", "", false, false},
		"1.0, unanswered":    {"GET / HTTP/1.0\r\n\r\n", "", false, true},
		"1.0, answered":      {"GET / HTTP/1.0\r\n\r\n", ok, false, false},
		"1.0 server":         {get, "HTTP/1.0 204 No Content\r\n\r\n", false, false},
		"close, unanswered":  {"GET / HTTP/1.1\r\nConnection: close\r\n\r\n", "", false, true},
		"close, answered":    {"GET / HTTP/1.1\r\nConnection: close\r\n\r\n", ok, false, false},
	} {
		for _, size := range []int{1, 7, 1000} {
			var track tracker
			for part := range slices.Chunk([]byte(c.request), size) {
				track.request(part)
			}
			for part := range slices.Chunk([]byte(c.response), size) {
				track.response(part)
			}
			assert.Equal(t, c.idle, track.idle(), "idle: %s, in pieces of %d", name, size)
			assert.Equal(t, c.busy, track.busy(), "busy: %s, in pieces of %d", name, size)
		}
	}
}
