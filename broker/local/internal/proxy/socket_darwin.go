package proxy

import "golang.org/x/sys/unix"

// socketActivity takes a socket for closed if the kernel will not say, as it may
// not once a connection has been reset.
func socketActivity(fd int) activity {
	const established = 4 // TCPS_ESTABLISHED
	info, err := unix.GetsockoptTCPConnectionInfo(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil {
		return activity{closing: true}
	}
	return activity{closing: info.State != established, bytes: info.Txbytes + info.Rxbytes}
}
