package reshard

import (
	"crypto/sha256"
	"strconv"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// echoes has what was last written of each key whose destination is another
// database of its own server. A report of a changed key names no database, so
// each such write comes back as a change. Writing the key again would never end,
// and the hold would copy everything. (NOLOOP is no help: it misses a script's
// writes, and would hide a client's write in the same turn of the server.)
type echoes map[string]fingerprint

type fingerprint struct {
	dump   [sha256.Size]byte
	expiry int64 // in milliseconds on the server's clock, or noExpiry
}

// repeats reports whether the destination already has what DUMP, PTTL and TIME
// have just shown of a key. If not, the caller must write it.
func (e echoes) repeats(key []byte, dump resp.Value, ttl int64, clock resp.Value) bool {
	written, known := e[string(key)]
	delete(e, string(key))
	if dump.IsNull() || dump.Err() != nil || ttl == noKey || ttl != noExpiry && len(clock.Items) != 2 {
		return false
	}
	now := fingerprint{sha256.Sum256(dump.Bytes), noExpiry}
	if ttl != noExpiry {
		seconds, _ := strconv.ParseInt(clock.Items[0].Text(), 10, 64)
		microseconds, _ := strconv.ParseInt(clock.Items[1].Text(), 10, 64)
		now.expiry = seconds*1000 + microseconds/1000 + ttl
	}
	// The clock can tick between PTTL and TIME.
	if known && written.dump == now.dump && max(written.expiry-now.expiry, now.expiry-written.expiry) <= 1 {
		return true
	}
	e[string(key)] = now
	return false
}

// carryWatched copies a big value within its server, and forgets the echo if
// WATCH, which does tell databases apart, shows that the value has not changed.
func (s *source) carryWatched(r route, v value) error {
	delete(s.echoes, string(v.key))
	_, refusal := r.source.Do("WATCH", string(v.key))
	if refusal != nil && !backend.IsReply(refusal) {
		return refusal
	}
	if err := r.carryInPages(v); err != nil || refusal != nil {
		return err
	}
	if err := s.drain(); err != nil {
		return err
	}
	replies, err := pipeline(r.source, 2, func(i int) [][]byte { return words([]string{"MULTI", "EXEC"}[i]) })
	if err == nil && replies[1].Kind == resp.Array {
		s.changed.remove(string(v.key))
	}
	return err
}
