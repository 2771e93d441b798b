package proxy

import "golang.org/x/sys/unix"

// socketActivity takes a socket for open if the kernel will not say.
func socketActivity(fd int) activity {
	const established = 1 // TCP_ESTABLISHED
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return activity{}
	}
	return activity{closing: info.State != established, bytes: info.Bytes_acked + info.Bytes_received}
}
