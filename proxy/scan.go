package proxy

import (
	"math"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// scanCursor is a place in a scan of all shards. As a number it stays as small as it can, since some clients hold it in a double.
type scanCursor struct {
	holder int // among the holders
	cursor uint64
}

// layouts is the number of successive placements that a cursor tells apart.
const layouts = 64

func (c *client) parseCursor(text []byte, holders int) (at scanCursor, failure string) {
	number, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil {
		return at, "ERR invalid cursor"
	} else if number != 0 && number%layouts != c.worker.routing.layout%layouts {
		return at, "ERR invalid cursor: keys have moved between shards since the scan began; start again from 0"
	}
	return scanCursor{int(number / layouts % uint64(holders)), number / layouts / uint64(holders)}, ""
}

// scanPage is the keys found so far, and where to go on.
type scanPage struct {
	next  uint64
	ended bool   // the page's last shard has no more
	keys  []byte // in the loop's memory
	count int
}

func (p *scanPage) appendTo(out []byte) []byte {
	return append(resp.AppendArray(resp.AppendBulkInt(resp.AppendArray(out, 2), int64(p.next)), p.count), p.keys...)
}

// planScanStep asks one shard for one page, adds it to page, and replies with all of that.
func (c *client) planScanStep(args [][]byte, page *scanPage) plan {
	holders, visible, layout := c.holders(), c.visibility(), c.worker.routing.layout
	at, failure := c.parseCursor(args[1], len(holders))
	if failure != "" {
		return refuse(failure)
	}
	position := holders[at.holder]
	frame := commandFrame(slices.Concat(args[:1], [][]byte{strconv.AppendUint(nil, at.cursor, 10)}, args[2:])...)
	return plan{parts: []part{c.partFor(target{position, noSlot}, frame)}, merge: func(out []byte, replies [][]byte) []byte {
		_, rest := resp.Elements(replies[0])
		next, array := resp.Cut(rest)
		cursor, err := strconv.ParseUint(string(resp.Payload(next)), 10, 64)
		if err != nil || cursor >= math.MaxInt64/layouts/uint64(len(holders)) {
			return resp.AppendError(out, "ERR a shard's SCAN cursor is too large to combine with the others")
		}
		holder := at.holder + oneIf(cursor == 0)
		page.count += visible.filter(position, array, func(frames []byte) { page.keys = c.worker.loop.Append(page.keys, frames) })
		page.next, page.ended = (cursor*uint64(len(holders))+uint64(holder))*layouts+layout%layouts, cursor == 0
		if holder == len(holders) {
			page.next = 0
		}
		return page.appendTo(out)
	}}
}

// scan goes on to the next shard when one ends before COUNT is filled.
func (c *client) scan(args [][]byte, inExec bool) plan {
	var page scanPage
	if inExec {
		return c.planScanStep(args, &page)
	}
	wanted := int64(10)
	for i := 2; i+1 < len(args); i += 2 {
		if command.Is(args[i], "count") {
			wanted, _ = resp.ParseInt(args[i+1])
		}
	}
	filled := func(reply []byte) bool {
		return resp.IsError(reply) || !page.ended || page.next == 0 || int64(page.count) >= wanted
	}
	release := func() { c.worker.loop.Release(page.keys) }
	p := c.planScanStep(args, &page)
	p.gates, p.sequel = true, func(reply []byte) func(*task) []byte {
		if filled(reply) {
			release()
			return nil
		}
		return func(t *task) []byte {
			defer release()
			for {
				args[1] = strconv.AppendUint(nil, page.next, 10)
				if reply := t.do(func() plan { return t.planScanStep(args, &page) }); filled(reply) {
					return reply
				}
			}
		}
	}
	return p
}
