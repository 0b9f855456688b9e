package proxy

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/ring"
)

// In slot mode the proxy shows itself as a Cluster of one node, so that cluster-aware clients send it everything.

const (
	noClusterError = "ERR This instance has cluster support disabled"
	badSlotError   = "ERR Invalid or out of range slot"
)

func (r *routing) slotMode() bool { return r.ring != nil && r.ring.SlotMode() }

// slotRanges returns the first and last slot of each run of assigned slots.
func (r *routing) slotRanges() (ranges [][2]int64) {
	for slot := range int64(ring.SlotCount) {
		if last := len(ranges) - 1; r.ring.SlotOwner(int(slot)) < 0 {
			continue
		} else if last >= 0 && ranges[last][1] == slot-1 {
			ranges[last][1] = slot
		} else {
			ranges = append(ranges, [2]int64{slot, slot})
		}
	}
	return ranges
}

func (c *client) describeCluster(out []byte, args [][]byte) []byte {
	r, id, subcommand := c.worker.routing, c.worker.proxy.id, strings.ToLower(string(args[1]))
	if subcommand == "keyslot" && (r.slotMode() || r.topology != nil) {
		return resp.AppendInt(out, int64(ring.Slot(args[2])))
	} else if !r.slotMode() {
		return resp.AppendError(out, noClusterError)
	}
	// The address that this client reached is the one that it can reach again.
	local, _ := c.conn.Addresses()
	host, portText, _ := net.SplitHostPort(local)
	port, _ := strconv.ParseInt(portText, 10, 64)
	ranges, assigned, listed := r.slotRanges(), int64(0), ""
	for _, span := range ranges {
		assigned += span[1] - span[0] + 1
		listed += strings.TrimSuffix(fmt.Sprintf(" %d-%d", span[0], span[1]), fmt.Sprintf("-%d", span[0]))
	}
	switch subcommand {
	case "myid":
		return resp.AppendBulkString(out, id)
	case "info":
		return c.protocol.AppendVerbatim(out, strings.ReplaceAll(fmt.Sprintf("cluster_state:%s cluster_slots_assigned:%d cluster_slots_ok:%[2]d "+
			"cluster_slots_pfail:0 cluster_slots_fail:0 cluster_known_nodes:1 cluster_size:1 cluster_current_epoch:%d cluster_my_epoch:%[3]d ",
			[]string{"fail", "ok"}[oneIf(assigned == ring.SlotCount)], assigned, r.view.Epoch), " ", "\r\n"))
	case "nodes":
		return c.protocol.AppendVerbatim(out, fmt.Sprintf("%s %s:%d@%[3]d myself,master - 0 0 %d connected%s\n", id, host, port, r.view.Epoch, listed))
	case "slots":
		out = resp.AppendArray(out, len(ranges))
		for _, span := range ranges {
			out = resp.AppendInt(resp.AppendInt(resp.AppendArray(out, 3), span[0]), span[1])
			out = resp.AppendInt(resp.AppendBulkString(resp.AppendArray(out, 4), host), port)
			out = c.protocol.AppendMap(resp.AppendBulkString(out, id), 0)
		}
		return out
	}
	out = resp.AppendArray(appendWords(c.protocol.AppendMap(resp.AppendArray(out, 1), 2), "slots"), 2*len(ranges))
	for _, span := range ranges {
		out = resp.AppendInt(resp.AppendInt(out, span[0]), span[1])
	}
	out = c.protocol.AppendMap(resp.AppendArray(appendWords(out, "nodes"), 1), 7)
	out = resp.AppendInt(appendWords(out, "id", id, "port"), port)
	out = resp.AppendInt(appendWords(out, "ip", host, "endpoint", host, "role", "master", "replication-offset"), 0)
	return appendWords(out, "health", "online")
}

func parseSlot(arg []byte) (slot int, ok bool) {
	n, ok := resp.ParseInt(arg)
	return int(n), ok && n >= 0 && n < ring.SlotCount
}

// keysInSlot scans, since a plain server keeps no index by slot.
func (t *task) keysInSlot(args [][]byte) []byte {
	t.awaitFacts()
	slot, ok := parseSlot(args[2])
	counting, wanted := command.Is(args[1], "countkeysinslot"), int64(-1)
	if !counting && ok {
		wanted, ok = resp.ParseInt(args[3])
		ok = ok && wanted >= 0
	}
	r := t.worker.routing
	if !r.slotMode() {
		return errorReply(noClusterError)
	} else if !ok {
		return errorReply("ERR Invalid slot or number of keys")
	}
	positions := []int{r.ring.SlotOwner(slot)}
	if len(r.ring.Spec().Pins) > 0 || positions[0] < 0 {
		positions = t.everyPosition()
	}
	var keys []string
	visible, seen := t.visibility(), map[string]bool{}
	for _, position := range positions {
		for cursor := ""; cursor != "0" && int64(len(keys)) != wanted && !t.closed; {
			reply := t.do(func() plan {
				if t.worker.routing.layout != r.layout {
					return refuse("TRYAGAIN keys moved between shards during the count")
				}
				return plan{parts: []part{t.partFor(target{position, noSlot}, resp.AppendStrings(nil, "SCAN", max(cursor, "0"), "COUNT", "2000"))}}
			})
			page := elementsOf(reply)
			if len(page) != 2 {
				return reply
			}
			cursor = string(resp.Payload(page[0]))
			for _, frame := range elementsOf(page[1]) {
				if key := resp.Payload(frame); ring.Slot(key) == slot && visible.shows(position, key) && !seen[string(key)] && int64(len(keys)) != wanted {
					seen[string(key)], keys = true, append(keys, string(key))
				}
			}
		}
	}
	if counting {
		return resp.AppendInt(nil, int64(len(keys)))
	}
	return resp.AppendStrings(nil, keys...)
}

func (t *task) addSlots(args [][]byte) []byte {
	t.awaitFacts()
	r, step := t.worker.routing, 1+oneIf(command.Is(args[1], "addslotsrange"))
	if !r.slotMode() {
		return errorReply(noClusterError)
	} else if len(args)%step != 0 {
		return errorReply(command.Lookup(args).ArityError())
	}
	var slots []int
	var named [ring.SlotCount]bool
	for i := 2; i < len(args); i += step {
		first, firstOK := parseSlot(args[i])
		last, lastOK := parseSlot(args[i+step-1])
		if !firstOK || !lastOK {
			return errorReply(badSlotError)
		} else if first > last {
			return errorReply(fmt.Sprintf("ERR start slot number %d is greater than end slot number %d", first, last))
		}
		for slot := first; slot <= last; slot++ {
			if r.ring.SlotOwner(slot) >= 0 {
				return errorReply(fmt.Sprintf("ERR Slot %d is already busy", slot))
			} else if named[slot] {
				return errorReply(fmt.Sprintf("ERR Slot %d specified multiple times", slot))
			}
			named[slot], slots = true, append(slots, slot)
		}
	}
	var err error
	proxy := t.worker.proxy
	if t.offLoop(func() { err = proxy.keeper.AssignSlots(proxy.ctx, slots) }); err != nil {
		return errorReply("ERR " + strings.TrimPrefix(err.Error(), "ERR "))
	}
	t.prepare(func() plan { t.sawHeld = t.worker.routing.locateSlot(slots[0]) < 0; return plan{} })
	return resp.AppendOK(nil)
}

func (r *routing) locateSlot(slot int) int {
	if r.ring == nil {
		return unassigned
	}
	return r.ring.SlotOwner(slot)
}
