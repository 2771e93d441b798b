//go:build !linux

package pgtest

// reservePort returns a loopback address that is free now. Only Linux lets a server bind an
// address that another socket has reserved.
func reservePort() (address string, release func() error, _ error) {
	listener, err := listen()
	if err != nil {
		return "", nil, err
	}
	return listener.Addr().String(), func() error { return nil }, listener.Close()
}
