package proxy

import (
	"math/rand/v2"
	"slices"

	"github.com/ringside-proxy/ringside/internal/acl"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var recordExistsFrame = resp.AppendStrings(nil, "EXISTS", placement.RecordKey)

// everyPosition lists the shards. If there are none it lists the position that says why.
func (c *client) everyPosition() (positions []int) {
	r := c.worker.routing
	c.sawHeld = c.sawHeld || !r.settled
	for position := range r.shards {
		positions = append(positions, position)
	}
	if positions == nil {
		return []int{unassigned}
	}
	return positions
}

// holders lists the shards that hold keys of the client's database.
func (c *client) holders() []int {
	if position, sole := c.worker.routing.soleShard(c.db); sole {
		return []int{position}
	}
	return c.everyPosition()
}

// onHolders returns, for each of the holders, a part for each frame.
func (c *client) onHolders(frames ...[]byte) (parts []part) {
	for _, position := range c.holders() {
		for _, frame := range frames {
			parts = append(parts, c.partFor(target{position, noSlot}, frame))
		}
	}
	return parts
}

// visibility decides which keys found on shards are shown. It can be used off the loop.
type visibility struct {
	routing *routing
	user    *acl.User
	db      int
}

func (c *client) visibility() visibility { return visibility{c.worker.routing, c.user, c.db} }

func (v visibility) resharding() bool { return v.routing.view != nil && v.routing.view.Resharding }

func (v visibility) shows(position int, key []byte) bool {
	return !reserved(key) && (v.user.SeesAllKeys() || v.user.Sees(key)) && (!v.resharding() || v.routing.ring.Locate(v.db, key) == position)
}

// filter passes on the frames of the keys in an array that are shown, in runs, and returns their number.
func (v visibility) filter(position int, array []byte, keep func(frames []byte)) (count int) {
	count, run := resp.Elements(array)
	// Where only the proxy's own keys are hidden, the rest of the array needs no look once it names none.
	onlyReserved := v.user.SeesAllKeys() && !v.resharding()
	for len(run) > 0 && (!onlyReserved || mentionsReserved(run)) {
		key, rest := resp.Cut(run)
		for len(key) > 0 && v.shows(position, resp.Payload(key)) {
			key, rest = resp.Cut(rest)
		}
		if len(key) == 0 {
			break
		} else if shown := len(run) - len(rest) - len(key); shown > 0 {
			keep(run[:shown])
		}
		run, count = rest, count-1
	}
	keep(run)
	return max(count, 0)
}

// sizeFrames ask for a shard's number of keys, and for the number of those that are the proxy's.
func (c *client) sizeFrames() [][]byte {
	frames := [][]byte{resp.AppendStrings(nil, "DBSIZE")}
	if c.worker.routing.view != nil && c.worker.routing.view.Recorded {
		frames = append(frames, recordExistsFrame)
	}
	return frames
}

func sizeOf(replies [][]byte) int64 { return max(integerOf(replies[0])-sumOf(replies[1:]), 0) }

func (c *client) dbsize([][]byte, bool) plan {
	frames := c.sizeFrames()
	return plan{parts: c.onHolders(frames...), merge: func(out []byte, replies [][]byte) []byte {
		var total int64
		for replies := range slices.Chunk(replies, len(frames)) {
			total += sizeOf(replies)
		}
		return resp.AppendInt(out, total)
	}}
}

func (c *client) keys(args [][]byte, _ bool) plan {
	parts, visible := c.onHolders(commandFrame(args...)), c.visibility()
	return plan{parts: parts, offLoopFrom: computeSize, merge: func(out []byte, replies [][]byte) []byte {
		pieces, total := [][]byte{nil}, 0
		for i, reply := range replies {
			total += visible.filter(parts[i].position, reply, func(frames []byte) { pieces = append(pieces, frames) })
		}
		pieces[0] = resp.AppendArray(out, total)
		return slices.Concat(pieces...)
	}}
}

// randomKey picks a shard by its size. A page of SCAN stands in where the shard's own pick may not be shown.
func (c *client) randomKey(args [][]byte, _ bool) plan {
	frames := append([][]byte{commandFrame(args...), resp.AppendStrings(nil, "SCAN", "0", "COUNT", "16")}, c.sizeFrames()...)
	parts, visible, protocol := c.onHolders(frames...), c.visibility(), c.protocol
	return plan{parts: parts, merge: func(out []byte, replies [][]byte) []byte {
		chosen, total := protocol.AppendNull(nil), int64(0)
		for i := 0; i < len(replies); i += len(frames) {
			key, position := replies[i], parts[i].position
			if page := elementsOf(replies[i+1]); (resp.IsNull(key) || !visible.shows(position, resp.Payload(key))) && len(page) == 2 {
				var shown []byte
				count := visible.filter(position, page[1], func(frames []byte) { shown = append(shown, frames...) })
				if count == 0 {
					continue
				}
				key = elementsOf(append(resp.AppendArray(nil, count), shown...))[rand.IntN(count)]
			}
			size := max(sizeOf(replies[i+2:i+len(frames)]), 1)
			if total += size; rand.Int64N(total) < size {
				chosen = key
			}
		}
		return append(out, chosen...)
	}}
}

func (c *client) flush(args [][]byte, _ bool) plan {
	words, positions := []string{"FLUSHDB"}, c.holders()
	// Where shards are databases of a server, its other databases are not ours to empty.
	if command.Is(args[0], "flushall") && c.worker.routing.allDatabases {
		words, positions = []string{"FLUSHALL"}, c.everyPosition()
	}
	if len(args) > 2 || len(args) == 2 && !command.Is(args[1], "sync") && !command.Is(args[1], "async") {
		return refuse(syntaxError)
	} else if len(args) == 2 {
		words = append(words, string(args[1]))
	}
	return c.planPreserving(positions, words)
}

// planPreserving runs a command that would otherwise remove or displace the placement record.
func (c *client) planPreserving(positions []int, words []string) plan {
	r := c.worker.routing
	c.sawHeld = c.sawHeld || r.holding
	var p plan
	for _, position := range positions {
		commands := [][]string{words}
		if r.view != nil && position >= 0 {
			commands = r.view.Preserving(position, c.db, words)
		}
		p.atomic = p.atomic || len(commands) > 1
		for _, args := range commands {
			p.parts = append(p.parts, c.partFor(target{position, noSlot}, resp.AppendStrings(nil, args...)))
		}
	}
	p.merge = mergeFirst
	return p
}

func (c *client) swapDatabases(args [][]byte, _ bool) plan {
	r := c.worker.routing
	var pins [2]int
	for i, ordinal := range []string{"first", "second"} {
		db, failure := c.parseDatabase(args[1+i])
		if _, isNumber := resp.ParseInt(args[1+i]); !isNumber {
			return refuse("ERR invalid " + ordinal + " DB index")
		} else if failure != "" {
			return refuse(failure)
		}
		if position, pinned := r.soleShard(db); pinned {
			pins[i] = position + 1
		}
	}
	switch {
	case !r.allDatabases:
		return plan{merge: func(out []byte, _ [][]byte) []byte { return resp.AppendOK(out) }} // 0 with 0
	case r.view.Resharding:
		return refuse("ERR SWAPDB is refused while a reshard is under way")
	case pins[0] != pins[1]:
		return refuse("CROSSSLOT the two databases are pinned differently (placement.pins), so their keys would end up on the wrong shards")
	}
	return c.planPreserving(c.everyPosition(), []string{"SWAPDB", string(args[1]), string(args[2])})
}
