package netloop

import "golang.org/x/sys/unix"

// getSendQueueLength returns the bytes written to socket fd that its peer has not acknowledged.
func getSendQueueLength(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQ) }
