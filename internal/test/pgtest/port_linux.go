package pgtest

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
)

// reservePort returns a loopback address that the kernel gives to no other socket until release
// is called. The reservation does not listen, so a server that sets SO_REUSEADDR can bind
// the address, and connections are refused while that server is down.
func reservePort() (address string, release func() error, _ error) {
	descriptor, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, os.NewSyscallError("socket", err)
	}
	socket, host := os.NewFile(uintptr(descriptor), "port reservation"), netip.MustParseAddr(loopback)
	err = errors.Join(
		syscall.SetsockoptInt(descriptor, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(descriptor, &syscall.SockaddrInet4{Addr: host.As4()}),
	)
	bound, nameErr := syscall.Getsockname(descriptor)
	if err := errors.Join(err, nameErr); err != nil {
		return "", nil, errors.Join(os.NewSyscallError("bind", err), socket.Close())
	}
	return netip.AddrPortFrom(host, uint16(bound.(*syscall.SockaddrInet4).Port)).String(), socket.Close, nil
}
