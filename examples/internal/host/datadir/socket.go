package datadir

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/juju/errors"
)

// The owner's socket is in a directory that nobody else can enter.
const (
	ownerDirectory = "chandler-owner"
	ownerSocket    = "socket"
	// maxSocketPath is within the limit of every system.
	maxSocketPath = 100
)

const errInUse = errors.ConstError("another host is using the data directory")

// withSocketPath calls use with a path to the socket that is short enough.
func withSocketPath[T any](dataDirectory string, use func(path string) (T, error)) (none T, _ error) {
	dir := filepath.Join(dataDirectory, ownerDirectory)
	if len(filepath.Join(dir, ownerSocket)) > maxSocketPath {
		temporaryDirectory, err := os.MkdirTemp("", "chandler-")
		if err != nil {
			return none, err
		}
		defer func() { _ = os.RemoveAll(temporaryDirectory) }()
		link := filepath.Join(temporaryDirectory, "d")
		if err := os.Symlink(dir, link); err != nil {
			return none, err
		}
		dir = link
	}
	return use(filepath.Join(dir, ownerSocket))
}

func dialHost(ctx context.Context, dataDirectory string) (net.Conn, error) {
	return withSocketPath(dataDirectory, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
}

// ownerListener removes its socket by the whole path, and not the one that it was made by.
type ownerListener struct {
	*net.UnixListener
	path string
}

func (l ownerListener) Close() error {
	err := l.UnixListener.Close()
	if err == nil {
		_ = os.Remove(l.path) // The next host replaces one that is left.
	}
	return err
}

// listenForOwner replaces the socket of a host that has died.
func listenForOwner(dataDirectory string) (net.Listener, error) {
	dir := filepath.Join(dataDirectory, ownerDirectory)
	if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil {
		return nil, err
	}
	return withSocketPath(dataDirectory, func(path string) (net.Listener, error) {
		address := &net.UnixAddr{Net: "unix", Name: path}
		listener, err := net.ListenUnix("unix", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			if conn, err := net.DialUnix("unix", nil, address); err == nil {
				_ = conn.Close()
				return nil, errInUse
			}
			_ = os.Remove(path) // If this fails, so does the next call.
			listener, err = net.ListenUnix("unix", address)
		}
		if err != nil {
			return nil, err
		}
		listener.SetUnlinkOnClose(false)
		return ownerListener{listener, filepath.Join(dir, ownerSocket)}, nil
	})
}
