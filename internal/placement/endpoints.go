package placement

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/config"
)

const (
	// maxEndpointCount bounds the URLs recorded for one shard.
	maxEndpointCount     = 8
	identityDigestLength = 8
	noServerID           = "-"
)

// Identity is the server at which a shard was last seen. It holds digests, and so no address or credential.
type Identity struct {
	// Server is the digest of the server's run_id and the database, or "" if the server reports no run_id.
	Server string
	// Endpoints are the digests of the URLs that lead to it. Proxies can spell them differently.
	Endpoints []string
	// SinceEpoch is the epoch at which the shard moved there from another URL and server. A server whose own
	// record has an earlier one has missed that move.
	SinceEpoch uint64
}

// digestEndpoint returns the value of Reading.Endpoint for a shard's URL.
func digestEndpoint(endpoint config.Endpoint) string {
	return digest([]byte(endpoint.Location()))[:identityDigestLength]
}

// digestServer returns the value of Reading.Server.
func digestServer(runID string, endpoint config.Endpoint) string {
	if runID == "" {
		return ""
	}
	return digest([]byte(runID + "/" + strconv.Itoa(endpoint.Database)))[:identityDigestLength]
}

func (id Identity) hasEndpoint(r Reading) bool { return slices.Contains(id.Endpoints, r.Endpoint) }

func (id Identity) isSameServer(r Reading) bool { return id.Server != "" && id.Server == r.Server }

// IsOtherServer reports whether the reading is known to come from another server process than the recorded one.
func (id Identity) IsOtherServer(r Reading) bool {
	return id.Server != "" && r.Server != "" && id.Server != r.Server
}

// withReading returns the identity of a shard whose valid record was read as r, for the record of the given epoch.
// A new URL of the same server joins the others. A new URL of another server replaces them.
func (id Identity) withReading(r Reading, epoch uint64) Identity {
	switch {
	case id.hasEndpoint(r):
	case id.IsOtherServer(r):
		return newIdentity(r, epoch)
	case len(id.Endpoints) < maxEndpointCount:
		id.Endpoints = append(slices.Clip(id.Endpoints), r.Endpoint)
	}
	id.Server = r.Server
	return id
}

func newIdentity(r Reading, epoch uint64) Identity {
	return Identity{Server: r.Server, Endpoints: []string{r.Endpoint}, SinceEpoch: epoch}
}

// lacksEndpoint reports whether withReading would record the reading's URL.
func (id Identity) lacksEndpoint(r Reading) bool {
	return !id.hasEndpoint(r) && (id.IsOtherServer(r) || len(id.Endpoints) < maxEndpointCount)
}

// UpdateIdentities returns the record's identities for a later epoch, with the named shards as they were read.
func (r *Record) UpdateIdentities(readings Readings, names []string, epoch uint64) map[string]Identity {
	identities := map[string]Identity{}
	maps.Copy(identities, r.Identities)
	for _, name := range names {
		if r.isMember(name) {
			identities[name] = identities[name].withReading(readings[name], epoch)
		} else {
			identities[name] = newIdentity(readings[name], epoch)
		}
	}
	return identities
}

// encode returns "SINCE SERVER ENDPOINT...", or "" if no endpoint is known.
func (id Identity) encode() string {
	if len(id.Endpoints) == 0 {
		return ""
	}
	if id.Server == "" {
		id.Server = noServerID
	}
	return strconv.FormatUint(id.SinceEpoch, 10) + " " + id.Server + " " + strings.Join(id.Endpoints, " ")
}

// parseIdentity returns the zero Identity for text that encode has not written.
func parseIdentity(text string) Identity {
	fields := strings.Fields(text)
	if len(fields) < 3 {
		return Identity{}
	}
	sinceEpoch, err := strconv.ParseUint(fields[0], 10, 64)
	if err != nil {
		return Identity{}
	}
	return Identity{Server: strings.TrimPrefix(fields[1], noServerID), Endpoints: fields[2:], SinceEpoch: sinceEpoch}
}
