//go:build linux

package owner

import (
	"strconv"
	"syscall"
)

// The host starts an owner with Variable set, and one end of a stream socket as
// descriptor 3. It writes a Request, reads Reports, and hangs up to have every
// process killed. The request is not in the owner's arguments and environment,
// where pgrep would find the command twice and GODEBUG would reach the wrong program.

const (
	// Variable is set in an owner's environment.
	Variable = "CHANDLER_OWNER"
	// Name is an owner's in a list of processes.
	Name = "chandler-owner"

	socket = 3
)

// Request says what to run. No text in it may hold a NUL.
type Request struct {
	Program, Dir string
	Args, Env    []string
	// User is nil for the owner's own. Its Groups are not sent.
	User *syscall.Credential
}

// A request is a list of items, and then a NUL. An item is a tag, a text and a NUL.
const (
	tagProgram = 'p'
	tagDir     = 'd'
	tagArg     = 'a'
	tagEnv     = 'e'
	tagUID     = 'u'
	tagGID     = 'g'
	// tagUsersProgram stands for tagProgram when there is a user. An owner of an earlier
	// release then has no program, where it would have run one as root, or passed on the
	// host's descriptors. Such an owner may know the tag 'P'.
	tagUsersProgram = 'U'
)

// Encode returns the request as the owner reads it.
func (r Request) Encode() (data []byte) {
	add := func(tag byte, texts ...string) {
		for _, text := range texts {
			data = append(append(append(data, tag), text...), 0)
		}
	}
	if r.User == nil {
		add(tagProgram, r.Program)
	} else {
		add(tagUsersProgram, r.Program)
		add(tagUID, strconv.FormatUint(uint64(r.User.Uid), 10))
		add(tagGID, strconv.FormatUint(uint64(r.User.Gid), 10))
	}
	add(tagDir, r.Dir)
	add(tagArg, r.Args...)
	add(tagEnv, r.Env...)
	return append(data, 0)
}

// readRequest is not ok if the host hangs up first.
func readRequest() (r Request, ok bool) {
	var item []byte
	var user syscall.Credential
	buffer := make([]byte, 4<<10)
	for n := read(buffer); n > 0; n = read(buffer) {
		for _, b := range buffer[:n] {
			if b != 0 {
				item = append(item, b)
				continue
			}
			if len(item) == 0 {
				return r, true
			}
			switch text := string(item[1:]); item[0] {
			case tagProgram:
				r.Program = text
			case tagUsersProgram:
				r.Program, r.User = text, &user
			case tagUID:
				user.Uid = parseID(text)
			case tagGID:
				user.Gid = parseID(text)
			case tagDir:
				r.Dir = text
			case tagArg:
				r.Args = append(r.Args, text)
			case tagEnv:
				r.Env = append(r.Env, text)
			}
			item = item[:0]
		}
	}
	return r, false
}

func parseID(text string) uint32 {
	id, _ := strconv.ParseUint(text, 10, 32) // Encode wrote it.
	return uint32(id)
}

func awaitHangUp() { read(make([]byte, 1)) }

// read returns no more than zero once the host has hung up.
func read(buffer []byte) int {
	for {
		if n, err := syscall.Read(socket, buffer); err != syscall.EINTR {
			return n
		}
	}
}

// Event is what a report is of.
type Event uint8

// An owner reports Failed, or else Started and later Exited.
const (
	Failed  Event = 'F' // The value is a syscall.Errno.
	Started Event = 'S' // The value is the main process's ID.
	Exited  Event = 'X' // The value is its syscall.WaitStatus.
)

// Report is sent packed, with its value big-endian.
type Report struct {
	Event Event
	Value uint32
}

func (r Report) send() {
	v := r.Value
	// If the host has gone, awaitHangUp sees that.
	_, _ = syscall.SendmsgN(socket, []byte{byte(r.Event), byte(v >> 24), byte(v >> 16), byte(v >> 8), byte(v)}, nil, nil, syscall.MSG_NOSIGNAL)
}
