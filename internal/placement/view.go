package placement

import (
	"cmp"
	"errors"
	"reflect"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/ring"
)

// ErrUnsettled reports that a shard's record is not yet the view's. The caller
// should call Refresh and greet again soon, or when the view changes.
var ErrUnsettled = errors.New("its placement record is being checked")

// View is what a proxy routes by. It never changes.
type View struct {
	// Settled is false until the start-up guard has decided. Requests wait.
	Settled bool
	// Ready is true if keys are served. Otherwise Problem says why not, once Settled.
	Ready   bool
	Problem string
	// Pending describes how the config differs from the placement in force.
	Pending string
	Epoch   uint64
	Phase   Phase

	// Ring is the placement in force. It lacks the shards of weight 0 that have
	// no pins. Names, Shards and Refusals are by its positions.
	Ring  *ring.Ring
	Names []string
	// Shards has nil where the config lacks the shard.
	Shards []*backend.Shard
	// Refusals has the error reply for each shard's keys, or "".
	Refusals []string

	// Recorded is true if the shards hold RecordKey; see Stores. While Resharding
	// they also hold keys that they do not own, and LeaseKey. While Holding,
	// commands that change every shard must wait as Held keys do.
	Recorded, Resharding, Holding bool
	// Layout changes when keys change their owner.
	Layout uint64
	// Fence changes when connections must be greeted again.
	Fence uint64

	held      *holding
	config    string // the digest of the config's placement
	readers   []*shardReader
	exempt    []bool
	scripting []bool
}

// holding is a record with its rings built.
type holding struct {
	record  *Record
	current *ring.Ring
	other   *ring.Ring // nil when Stable
	// staying maps a position in other to the same shard's in current.
	staying []int
}

// newHolding reuses any of the given rings that has the same Spec.
func newHolding(record *Record, built ...*ring.Ring) *holding {
	build := func(spec ring.Spec) *ring.Ring {
		for _, r := range built {
			if reflect.DeepEqual(r.Spec(), spec) {
				return r
			}
		}
		r, _ := ring.New(spec) // ParseRecord has checked it
		return r
	}
	h := &holding{record: record, current: build(record.Current)}
	if record.Other != nil {
		h.other = build(*record.Other)
		positions := record.Current.Positions()
		for _, shard := range record.Other.Shards {
			position, stays := positions[shard.Name]
			if !stays {
				position = ring.Unassigned
			}
			h.staying = append(h.staying, position)
		}
	}
	return h
}

func (h *holding) rings() []*ring.Ring {
	if h.other == nil {
		return []*ring.Ring{h.current}
	}
	return []*ring.Ring{h.current, h.other}
}

// Record returns the record that the view follows, or nil.
func (v *View) Record() *Record {
	if !v.Recorded {
		return nil
	}
	return v.held.record
}

// Stores reports whether the shard at a position holds RecordKey, which DBSIZE
// must not count.
func (v *View) Stores(position int) bool { return v.Recorded && !v.exempt[position] }

// Held reports whether a request for the key must wait for another view.
func (v *View) Held(db int, key []byte) bool { return v.Holding && v.moves(db, key) }

func (v *View) moves(db int, key []byte) bool {
	to := v.held.other.Locate(db, key)
	return to == ring.Unassigned || v.held.staying[to] != v.Ring.Locate(db, key)
}

// selectCommand takes a database as clients see it.
func (v *View) selectCommand(position, db int) []string {
	return []string{"SELECT", strconv.Itoa(v.Shards[position].Endpoint().Database + db)}
}

// Greeting returns the commands that a connection to a shard, on database db,
// sends before any key: when it is new, and in stream order whenever Fence
// changes. They leave db selected. There may be none.
func (v *View) Greeting(position, db int) [][]string {
	if !v.Recorded {
		return nil
	}
	name := []string{"CLIENT", "SETNAME", v.held.record.Header(v.Names[position]).ClientName(v.config).String()}
	if db == 0 {
		return [][]string{name, headerCommand()}
	}
	return [][]string{name, v.selectCommand(position, 0), headerCommand(), v.selectCommand(position, db)}
}

// Admit judges the replies to this view's Greeting, without I/O. If it returns
// nil the connection may carry this view's keys.
func (v *View) Admit(position int, replies []resp.Value) error {
	if !v.Recorded {
		return nil
	}
	// A connection that may not name itself cannot be fenced, so it serves only
	// while nothing moves.
	if err := replies[0].Err(); err != nil && (v.Resharding || !backend.IsRefusal(err)) {
		return err
	}
	if len(replies) > 2 {
		if err := cmp.Or(replies[1].Err(), replies[3].Err()); err != nil {
			return err
		}
	}
	reply := replies[len(replies)/2]
	stored, err := ParseHeader(reply.Text())
	if reply.Err() != nil {
		err = recordError(reply.Err())
	}
	switch {
	case err == nil && v.held.record.Header(v.Names[position]).Admits(stored):
		return nil
	case !v.Resharding && (backend.IsRefusal(err) || err == nil && stored.Missing() && v.exempt[position]):
		return nil
	case err != nil && !errors.Is(err, ErrUnreadable):
		return err
	}
	v.readers[position].needsRead.Store(true)
	return ErrUnsettled
}

// preserveScript runs the command ARGV[3...] on database ARGV[2], and keeps the
// keys of database ARGV[1]. Unlike a MULTI with a SET it works when memory is
// full, and cannot replace a newer record with the view's.
const preserveScript = `redis.call('SELECT', ARGV[1])
local record, lease = redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[2])
redis.call('DEL', KEYS[1], KEYS[2])
redis.call('SELECT', ARGV[2])
local reply = redis.pcall(unpack(ARGV, 3))
redis.call('SELECT', ARGV[1])
if record then redis.call('SET', KEYS[1], record) end
if lease > 0 then redis.call('SET', KEYS[2], '', 'PX', lease) end
redis.call('SELECT', ARGV[2])
return reply`

// Preserving turns FLUSHALL, FLUSHDB or SWAPDB, for a connection on database
// db, into commands that keep the record when they run in one MULTI. The reply
// to the first is the client's.
func (v *View) Preserving(position, db int, args []string) [][]string {
	if !v.Stores(position) || db != 0 && strings.EqualFold(args[0], "FLUSHDB") {
		return [][]string{args}
	}
	home, selected := v.selectCommand(position, 0), v.selectCommand(position, db)
	if v.scripting[position] {
		return [][]string{append([]string{"EVAL", preserveScript, "2", RecordKey, LeaseKey, home[1], selected[1]}, args...)}
	}
	commands := [][]string{args}
	if strings.EqualFold(args[0], "SWAPDB") {
		for _, swapped := range args[1:] {
			commands = append(commands, []string{"SELECT", swapped}, []string{"DEL", RecordKey})
		}
	}
	return append(commands, home, []string{"SET", RecordKey, v.held.record.Encode(v.Names[position])}, selected)
}
