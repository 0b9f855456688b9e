package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/ring"
)

// A command that combines keys on several shards is run by a real implementation on copies of them: by a scratch engine
// if it only reads, and otherwise by the destination's shard, inside a transaction that also makes and deletes the copies.

// reading is a way to fetch an operand and to write it again.
type reading struct {
	read    string
	options []string
	write   string
}

var (
	asString    = reading{read: "GET", write: "SET"}
	asSet       = reading{read: "SMEMBERS", write: "SADD"}
	asSortedSet = reading{read: "ZRANGE", options: []string{"0", "-1", "WITHSCORES"}, write: "ZADD"}
)

// readingsOf lists the types that a command accepts. An operand is asked for as each, in one round trip.
func readingsOf(spec *command.Spec) []reading {
	switch {
	case spec.Categories.Has(command.CategorySet):
		return []reading{asSet}
	case spec.Categories.Has(command.CategorySortedSet | command.CategoryGeo):
		return []reading{asSortedSet, asSet}
	}
	return []reading{asString}
}

func operandsError(limit int) string {
	return fmt.Sprintf("ERR the keys to bring together from other shards exceed %d bytes (limits.cross_shard_bytes); a {tag} or a pin would keep them on one", limit)
}

// operands is some distinct keys to be copied.
type operands struct {
	readings []reading
	keys     [][]byte
	index    map[string]int
}

func (o *operands) add(key []byte) {
	if _, known := o.index[string(key)]; !known {
		o.index[string(key)], o.keys = len(o.keys), append(o.keys, key)
	}
}

func newOperands(spec *command.Spec) *operands {
	return &operands{readings: readingsOf(spec), index: map[string]int{}}
}

func (c *client) planReading(o *operands) plan {
	p := plan{tolerant: true, offLoopFrom: computeSize, limit: c.worker.routing.Limits.CrossShardBytes}
	for _, key := range o.keys {
		at := c.locate(c.db, key)
		for _, r := range o.readings {
			p.parts = append(p.parts, c.partFor(at, keyFrame(r.read, key, r.options...)))
		}
	}
	return p
}

// load passes emit the commands that recreate the operands under their new names. It returns an error reply if one could not be read.
func (o *operands) load(replies [][]byte, name func(operand int) []byte, emit func(args [][]byte)) (failure []byte) {
	wrongType := func(reply []byte) bool { return hasCode(reply, "WRONGTYPE") }
	for _, reply := range replies {
		if resp.IsError(reply) && !wrongType(reply) {
			return reply
		}
	}
	for i := range o.keys {
		replies := replies[i*len(o.readings):][:len(o.readings)]
		if found := slices.IndexFunc(replies, func(reply []byte) bool { return !wrongType(reply) }); found >= 0 {
			emitWrites(o.readings[found].write, name(i), replies[found], emit)
		} else { // a list stands in for any wrong type, so that the command complains in its own way
			emit([][]byte{[]byte("RPUSH"), name(i), nil})
		}
	}
	return nil
}

// emitWrites passes emit commands that add every value in reply to key, in batches.
func emitWrites(write string, key, reply []byte, emit func(args [][]byte)) {
	const perCommand = 1024
	args := [][]byte{[]byte(write), key}
	flush := func() {
		for i := 2; write == "ZADD" && i+1 < len(args); i += 2 {
			args[i], args[i+1] = args[i+1], args[i]
		}
		if len(args) > 2 {
			emit(args)
		}
		args = args[:2]
	}
	var walk func(frames []byte)
	walk = func(frames []byte) {
		for len(frames) > 0 {
			var frame []byte
			frame, frames = resp.Cut(frames)
			if n, inner := resp.Elements(frame); n >= 0 {
				walk(inner)
			} else if args = append(args, resp.Payload(frame)); len(args) == 2+perCommand {
				flush()
			}
		}
	}
	if !resp.IsNull(reply) {
		walk(reply)
	}
	flush()
}

// inScratch calls use with a session of an empty engine, and returns its result.
func inScratch(options engine.Options, protocol resp.Protocol, use func(*engine.Session) []byte) []byte {
	scratch, err := engine.Open(options)
	if err != nil {
		return errorReply("ERR " + err.Error())
	}
	defer scratch.Close()
	s := scratch.NewSession()
	defer s.Close()
	if protocol == resp.RESP3 {
		s.Execute(nil, [][]byte{[]byte("HELLO"), []byte("3")})
	}
	return use(s)
}

func (c *client) planCombine(spec *command.Spec, args [][]byte, keys []int) plan {
	o := newOperands(spec)
	for _, position := range keys {
		o.add(args[position])
	}
	p, protocol := c.planReading(o), c.protocol
	p.merge = func(out []byte, replies [][]byte) []byte {
		return append(out, inScratch(engine.Options{}, protocol, func(s *engine.Session) []byte {
			var ignored []byte
			name := func(operand int) []byte { return o.keys[operand] }
			if failure := o.load(replies, name, func(args [][]byte) { ignored = s.Execute(ignored[:0], args) }); failure != nil {
				return failure
			}
			return s.Execute(nil, args)
		})...)
	}
	if spec.Name == "lcs" { // takes time in the square of its input
		p.offLoopFrom = 256
	}
	return p
}

func storeStages(spec *command.Spec, args [][]byte, keys []int) *stages {
	destination := 0
	spec.EachKey(args, func(position int, flags command.KeyFlags) {
		if flags.Has(command.KeyOW | command.KeyRW) {
			destination = max(destination, position)
		}
	})
	var o *operands
	var at target
	return &stages{
		read: func(c *client) plan {
			o, at = newOperands(spec), c.locate(c.db, args[destination])
			for _, position := range keys {
				if c.locate(c.db, args[position]) != at {
					o.add(args[position])
				}
			}
			return c.planReading(o)
		},
		decide: func(t *task, replies [][]byte) func() plan {
			var writes batch
			var cleanUp, failure []byte
			t.compute(totalLength(replies), func() {
				writes, cleanUp, failure = o.storing(replies, args, keys, temporaryPrefix(args[destination], at))
			})
			if failure != nil {
				return answering(failure)
			}
			return func() plan {
				at := t.locate(t.db, args[destination])
				p := plan{parts: []part{writes.part(at, t.db)}, atomic: true, merge: mergeFirst}
				if cleanUp != nil {
					p.parts = append(p.parts, t.partFor(at, cleanUp))
				}
				return p
			}
		},
	}
}

// storing returns commands that copy the operands and run args on the copies, and the one that deletes those.
func (o *operands) storing(replies, args [][]byte, keys []int, prefix []byte) (writes batch, cleanUp, failure []byte) {
	name := func(operand int) []byte { return strconv.AppendInt(slices.Clip(prefix), int64(operand), 10) }
	if failure := o.load(replies, name, writes.add); failure != nil {
		return writes, nil, failure
	}
	args = slices.Clone(args)
	for _, position := range keys {
		if operand, copied := o.index[string(args[position])]; copied {
			args[position] = name(operand)
		}
	}
	writes.add(args)
	if len(o.keys) > 0 {
		del := [][]byte{[]byte("DEL")}
		for operand := range o.keys {
			del = append(del, name(operand))
		}
		cleanUp = commandFrame(del...)
	}
	return writes, cleanUp, nil
}

// temporaryPrefix starts with the destination, so that the shard's ACL patterns that admit it admit the copies.
func temporaryPrefix(destination []byte, at target) []byte {
	prefix := slices.Concat(destination, []byte(placement.Prefix))
	if at.slot == noSlot {
		return prefix
	}
	if tagged := slices.Concat(prefix, []byte("{"+slotTags()[at.slot]+"}")); ring.Slot(tagged) == at.slot && !bytes.Contains(destination, []byte("{}")) {
		return tagged
	}
	return []byte("{" + slotTags()[at.slot] + "}" + placement.Prefix)
}

// slotTags has a tag for each Cluster slot.
var slotTags = sync.OnceValue(func() *[ring.SlotCount]string {
	tags := new([ring.SlotCount]string)
	for n, found := int64(0), 0; found < ring.SlotCount; n++ {
		tag := strconv.FormatInt(n, 36)
		if slot := ring.Slot([]byte(tag)); tags[slot] == "" {
			tags[slot] = tag
			found++
		}
	}
	return tags
})

func totalLength(replies [][]byte) (total int) {
	for _, reply := range replies {
		total += len(reply)
	}
	return total
}
