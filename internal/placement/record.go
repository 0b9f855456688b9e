// Package placement keeps a proxy's routing in step with the shards.
//
// The config says where keys should be. A record on every shard says where they
// are, and proxies follow the record. There is no other authority: a connection
// names itself after the record that it routes by, and then reads its own
// shard's record before it carries a key.
//
// A record is a header of fixed length, so that it can be read and compared
// alone, and then a body that is the same on every shard. That is two lines of
// JSON: the state, padded with spaces, and the placements, which stay the same
// throughout a reshard. So a change of phase rewrites only the start.
//
//	ringside1 DEPLOYMENT EPOCH PHASE PLACEMENT STAMP SHARD
//	{"deployment": ..., "in_force": 0}
//	[{"scheme": ..., "endpoints": [...]}, {"scheme": ..., "endpoints": [...]}]
//
// A reader ignores the fields that it does not know, so releases can share a record.
package placement

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/ring"
)

// Names on the shards.
const (
	// Prefix starts every key and channel that clients must not see or write.
	Prefix = inventory.ReservedPrefix
	// RecordKey holds the record, in the database that clients see as 0.
	RecordKey = Prefix + "placement"
	// LeaseKey exists beside the record while its mover lives.
	LeaseKey = Prefix + "lease"
	// HintChannel announces that the record has changed.
	HintChannel = Prefix + "changed"
)

// Phase is the state of a reshard.
type Phase string

// The phases. A reshard goes from Stable through Copy, Hold, Sealed and Switch
// back to Stable; one that fails goes through Hold and Rollback.
const (
	Stable   Phase = "stable"
	Copy     Phase = "copy"     // the old owners serve while keys are copied
	Hold     Phase = "hold"     // requests for the moving keys wait
	Sealed   Phase = "sealed"   // they still wait, and the copy is complete
	Switch   Phase = "switch"   // the new owners serve; the old ones are cleaned
	Rollback Phase = "rollback" // the old owners serve; the copies are deleted
)

// Holds reports whether requests for moving keys wait in this phase.
func (p Phase) Holds() bool { return p == Hold || p == Sealed }

// Decided reports whether the placement in force is final, so that anyone may
// copy the record to a shard that lacks it.
func (p Phase) Decided() bool { return p == Stable || p == Switch || p == Rollback }

// Record says where keys are. It is not changed once it has been stamped.
type Record struct {
	Deployment string `json:"deployment"`
	Epoch      uint64 `json:"epoch"`
	Phase      Phase  `json:"phase"`
	// Layout counts the changes of Current.
	Layout  uint64    `json:"layout"`
	Current ring.Spec `json:"-"`
	// Other is the placement being moved to or, once Decided, cleaned away.
	Other *ring.Spec `json:"-"`
	// Began is the first epoch of the reshard that this record belongs to.
	Began uint64 `json:"began,omitempty"`
	// Mover tells apart the records of rival movers.
	Mover string `json:"mover,omitempty"`
	// Lost names the shards that this reshard has given up.
	Lost []string `json:"lost,omitempty"`
	// Copied marks the Hold record that is written after the last copy.
	Copied bool `json:"copied,omitempty"`
	// Identities says where the members were last seen. It may lack any of them.
	Identities map[string]Identity `json:"-"`

	body []byte
	// These are the digests of body, Current and Other.
	stamp, placement, otherPlacement string
	// owners and members have the names in Current and in Members.
	owners, members map[string]bool
}

// firstEpoch is that of a deployment's first record.
const firstEpoch = 1

func (r *Record) isOwner(shard string) bool  { return r.owners[shard] }
func (r *Record) isMember(shard string) bool { return r.members[shard] }

// setBody stores the encoded record, and what is derived from it.
func (r *Record) setBody(body []byte) {
	r.body = body
	r.stamp = digest(body)
	r.placement = r.Current.Digest()
	r.otherPlacement = ""
	if r.Other != nil {
		r.otherPlacement = r.Other.Digest()
	}
	r.owners = newNameSet(r.Current.Names())
	r.members = newNameSet(r.Members())
}

func newNameSet(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// storedPlacement is an element of the second line of a body.
type storedPlacement struct {
	ring.Spec
	// Endpoints has the encoded Identity of each of the Spec's shards, or is empty.
	Endpoints []string `json:"endpoints,omitempty"`
}

func (r *Record) newStoredPlacement(spec ring.Spec) storedPlacement {
	stored := storedPlacement{Spec: spec}
	if len(r.Identities) > 0 {
		for _, shard := range spec.Shards {
			stored.Endpoints = append(stored.Endpoints, r.Identities[shard.Name].encode())
		}
	}
	return stored
}

func parseIdentities(placements []storedPlacement) map[string]Identity {
	identities := map[string]Identity{}
	for _, stored := range placements {
		for i, text := range stored.Endpoints[:min(len(stored.Endpoints), len(stored.Shards))] {
			identities[stored.Shards[i].Name] = parseIdentity(text)
		}
	}
	return identities
}

// NewID returns a random identifier for a deployment or a mover.
func NewID() string { return digest([]byte(rand.Text())) }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// state is the first line of a body.
type state struct {
	*Record
	// InForce is the position of Current among the placements.
	InForce int `json:"in_force"`
}

// stateWidth is what a state is padded to a multiple of.
const stateWidth = 256

// Stamped returns the record, ready to be stored.
func (r Record) Stamped() *Record {
	s := state{Record: &r}
	placements := []storedPlacement{r.newStoredPlacement(r.Current)}
	if r.Other != nil {
		placements = append(placements, r.newStoredPlacement(*r.Other))
		if r.Other.Digest() < r.Current.Digest() {
			slices.Reverse(placements)
			s.InForce = 1
		}
	}
	first, _ := json.Marshal(s) // strings and numbers always encode
	second, _ := json.Marshal(placements)
	r.setBody(fmt.Appendf(nil, "%s%*s\n%s", first, stateWidth-len(first)%stateWidth, "", second))
	return &r
}

// Members returns the shards that must hold the record, in the order in which
// it is written.
func (r *Record) Members() []string {
	names := r.Current.Names()
	if r.Other != nil {
		current := r.Current.Positions()
		for _, name := range r.Other.Names() {
			if _, listed := current[name]; !listed {
				names = append(names, name)
			}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(r.Lost, name) })
}

// Header returns the start of the record as the named shard stores it.
func (r *Record) Header(shard string) Header {
	return Header{r.Deployment, r.Epoch, r.Phase, r.placement, r.stamp, shardID(shard)}
}

// Encode returns the value that the named shard stores.
func (r *Record) Encode(shard string) string { return r.Header(shard).String() + string(r.body) }

// patch returns the start of Encode, if the rest is that of the previous record.
func (r *Record) patch(previous *Record, shard string) (string, bool) {
	end := bytes.IndexByte(r.body, '\n')
	if previous == nil || len(previous.body) != len(r.body) || !bytes.Equal(previous.body[end:], r.body[end:]) {
		return "", false
	}
	return r.Header(shard).String() + string(r.body[:end]), true
}

func shardID(name string) string { return digest([]byte(name)) }

// Header identifies a record and its shard. The zero value stands for no record.
type Header struct {
	Deployment string
	Epoch      uint64
	Phase      Phase
	// Placement is the digest of Current, Stamp that of the body, and Shard
	// that of the shard's name.
	Placement, Stamp, Shard string
}

const (
	format       = "ringside1"
	headerLength = len(format) + 4*(1+16) + (1 + 20) + (1 + 8) + 1
)

// Missing reports whether there is no record.
func (h Header) Missing() bool { return h == Header{} }

// String returns the header as it is stored, or "" if it is Missing.
func (h Header) String() string {
	if h.Missing() {
		return ""
	}
	return fmt.Sprintf("%s %s %020d %-8s %s %s %s\n", format, h.Deployment, h.Epoch, h.Phase, h.Placement, h.Stamp, h.Shard)
}

// Compare orders the records of one deployment, the oldest first.
func (h Header) Compare(other Header) int {
	return cmp.Or(cmp.Compare(h.Epoch, other.Epoch), strings.Compare(h.Stamp, other.Stamp))
}

// Of reports whether the header is that of the named shard of a deployment.
func (h Header) Of(deployment, shard string) bool {
	return h.Deployment == deployment && h.Shard == shardID(shard)
}

// Admits reports whether a connection that routes by the record with header h
// may carry keys to a shard that stores another. Besides the same record, it
// may be one step ahead in a reshard that has decided nothing: it then carries
// only keys that both records give to the shard.
func (h Header) Admits(stored Header) bool {
	if stored.Deployment != h.Deployment || stored.Shard != h.Shard {
		return false
	}
	ahead := stored.Epoch < h.Epoch && stored.Placement == h.Placement
	return stored == h || ahead && (h.Phase.Holds() && !stored.Phase.Decided() || h.Phase == Copy && stored.Phase == Stable)
}

// ErrUnreadable reports a value at RecordKey that is not a record of this format.
var ErrUnreadable = errors.New("its key " + RecordKey + " is damaged or from a newer Ringside; upgrade, or remove it with `ringside forget --shard URL`")

// ParseHeader reads the start of a stored record.
func ParseHeader(text string) (Header, error) {
	if text == "" {
		return Header{}, nil
	}
	text = text[:min(len(text), headerLength)]
	words := strings.Fields(text)
	if len(words) != 7 {
		return Header{}, ErrUnreadable
	}
	epoch, _ := strconv.ParseUint(words[2], 10, 63)
	h := Header{words[1], epoch, Phase(words[3]), words[4], words[5], words[6]}
	if len(text) != headerLength || h.String() != text {
		return Header{}, ErrUnreadable
	}
	return h, nil
}

// ParseRecord reads a stored record.
func ParseRecord(text string) (*Record, Header, error) {
	header, err := ParseHeader(text)
	if err != nil || header.Missing() {
		return nil, header, err
	}
	r := parseBody(text[headerLength:])
	if r == nil || r.stamp != header.Stamp || r.placement != header.Placement ||
		r.Deployment != header.Deployment || r.Epoch != header.Epoch || r.Phase != header.Phase {
		return nil, Header{}, ErrUnreadable
	}
	return r, header, nil
}

// lastParsed saves parsing the same body for every shard, which would cost the
// square of their number.
var lastParsed struct {
	sync.Mutex
	record *Record
}

func parseBody(body string) *Record {
	lastParsed.Lock()
	defer lastParsed.Unlock()
	if r := lastParsed.record; r != nil && string(r.body) == body {
		return r
	}
	r := &Record{body: []byte(body)}
	s, placements := state{Record: r}, []storedPlacement{}
	first, second, _ := bytes.Cut(r.body, []byte("\n"))
	if json.Unmarshal(first, &s) != nil || json.Unmarshal(second, &placements) != nil || s.InForce < 0 || s.InForce >= len(placements) || len(placements) > 2 {
		return nil
	}
	r.Current = placements[s.InForce].Spec
	if len(placements) == 2 {
		r.Other = &placements[1-s.InForce].Spec
	}
	if !r.valid() {
		return nil
	}
	r.Identities = parseIdentities(placements)
	r.setBody(r.body)
	lastParsed.record = r
	return r
}

func (r *Record) valid() bool {
	_, err := r.Current.Normalize()
	if err == nil && r.Other != nil {
		_, err = r.Other.Normalize()
	}
	known := r.Phase.Decided() || r.Phase.Holds() || r.Phase == Copy
	return err == nil && known && (r.Other == nil) == (r.Phase == Stable)
}
