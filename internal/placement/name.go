package placement

import (
	"fmt"
	"strings"
)

// ClientName is what a connection tells its shard about itself with CLIENT
// SETNAME, so that a mover can find it there.
type ClientName struct {
	Deployment string
	// Shard is as in Header. It is empty for a connection that carries no keys.
	Shard string
	// Version is the epoch and stamp of the record that the connection follows.
	Version string
	// Config is the digest of the placement in the proxy's config.
	Config string
}

const namePrefix = "ringside:"

// ClientName returns the name of a connection that follows this record.
func (h Header) ClientName(config string) ClientName {
	return ClientName{h.Deployment, h.Shard, fmt.Sprintf("%d-%s", h.Epoch, h.Stamp), config}
}

func (n ClientName) String() string {
	return namePrefix + n.Deployment + ":" + n.Shard + ":" + n.Version + ":" + n.Config
}

// ParseClientName reads a name from CLIENT LIST, and reports whether it is Ringside's.
func ParseClientName(name string) (ClientName, bool) {
	rest, ours := strings.CutPrefix(name, namePrefix)
	parts := strings.Split(rest, ":")
	if !ours || len(parts) != 4 {
		return ClientName{}, ours
	}
	return ClientName{parts[0], parts[1], parts[2], parts[3]}, true
}

// Fences reports whether a connection of that name must be closed before the
// record with this header can be relied on. That includes one of an earlier deployment: it was
// admitted before every shard lost its record, and its proxy may not have noticed.
func (h Header) Fences(name ClientName) bool {
	own := h.ClientName("")
	return name.Shard == own.Shard && (name.Deployment != own.Deployment || name.Version != own.Version)
}
