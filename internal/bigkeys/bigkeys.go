// Package bigkeys finds the largest keys of every shard, at a pace that spares the shards.
package bigkeys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// MaxTop bounds Options.Top.
const MaxTop = 10000

// batchSize keeps each pipeline well under a millisecond of a shard's time.
const batchSize = 100

// Options says what to look for.
type Options struct {
	// Top is the number of keys to report of each type.
	Top int `json:"top"`
	// Rate is the most keys to look at each second on each shard; 0 is no limit.
	Rate int `json:"rate"`
	// Match is a glob pattern, or empty for every key.
	Match string `json:"match"`
}

// Defaults are the options that a user has not set.
var Defaults = Options{Top: 10, Rate: 20000}

// Check reports an option that is out of range.
func (o Options) Check() error {
	switch {
	case o.Top < 1 || o.Top > MaxTop:
		return fmt.Errorf("top: %d is out of range; use 1 to %d", o.Top, MaxTop)
	case o.Rate < 0:
		return errors.New("rate: it is negative; give keys a second, or 0 for no limit")
	}
	return nil
}

// Key is a big key. Its names are spelled by package printable.
type Key struct {
	Name  string `json:"key"`
	Type  string `json:"type"`
	Shard string `json:"shard"`
	DB    int    `json:"db"`
	// Bytes is the shard's own estimate, or 0 if it refuses MEMORY USAGE.
	Bytes int64 `json:"bytes"`
	// Length counts a string's bytes or a collection's elements.
	Length int64 `json:"length"`
}

// Total adds up the keys of one type.
type Total struct {
	Type  string `json:"type"`
	Keys  int64  `json:"keys"`
	Bytes int64  `json:"bytes"`
}

// Report is the result of a scan, largest first. It is whole only if Errors is empty.
type Report struct {
	Keys   []Key    `json:"keys"`
	Types  []Total  `json:"types"`
	Errors []string `json:"errors,omitempty"`
}

// scan is one walk of the shards.
type scan struct {
	Options
	scanned, expected atomic.Int64

	mutex   sync.Mutex
	largest map[string][]Key // by type, largest first
	totals  map[string]Total
}

// run walks the shards side by side. One that fails does not stop the others.
func (s *scan) run(ctx context.Context, shards []*backend.Shard, allDatabases bool) Report {
	failures := make([]string, len(shards))
	_ = parallel.Each(shards, func(i int, shard *backend.Shard) error {
		if err := s.walk(ctx, shard, allDatabases); err != nil {
			err = cmp.Or(context.Cause(ctx), err)
			failures[i] = printable.Text(fmt.Sprintf("shard %s: %v", shard.Name, err))
		}
		return nil
	})
	report := Report{Keys: []Key{}, Types: []Total{}, Errors: slices.DeleteFunc(failures, func(text string) bool { return text == "" })}
	for _, kind := range slices.Sorted(maps.Keys(s.totals)) {
		report.Keys, report.Types = append(report.Keys, s.largest[kind]...), append(report.Types, s.totals[kind])
	}
	slices.SortFunc(report.Keys, largestFirst)
	slices.SortStableFunc(report.Types, func(a, b Total) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return report
}

func largestFirst(a, b Key) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Length, a.Length),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Shard, b.Shard), cmp.Compare(a.DB, b.DB))
}

func (s *scan) walk(ctx context.Context, shard *backend.Shard, allDatabases bool) error {
	pace := rate.NewLimiter(rate.Inf, batchSize)
	if s.Rate > 0 {
		pace = rate.NewLimiter(rate.Limit(s.Rate), min(s.Rate, batchSize))
	}
	counted := false
	return inventory.Walk(ctx, shard, allDatabases, 0, func(batch inventory.Batch) error {
		if !counted {
			counted = true
			databases, err := inventory.Databases(batch.Conn, allDatabases)
			if err != nil {
				return err
			}
			for _, database := range databases {
				s.expected.Add(database.Keys)
			}
		}
		for names := range slices.Chunk(batch.Keys, pace.Burst()) {
			if err := pace.WaitN(ctx, len(names)); err != nil {
				return err
			}
			s.scanned.Add(int64(len(names)))
			if s.Match != "" {
				names = slices.DeleteFunc(names, func(name []byte) bool { return !glob.Match([]byte(s.Match), name) })
			}
			if err := s.measure(batch.Conn, names, Key{Shard: printable.Text(shard.Name), DB: batch.DB}); err != nil {
				return err
			}
		}
		return nil
	})
}

var lengthCommands = map[string]string{"string": "STRLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "hash": "HLEN", "stream": "XLEN"}

// measure sizes some keys of one place. It asks for the length only of those that may be reported, since that
// counts as a use of the key when the shard evicts.
func (s *scan) measure(conn *backend.Conn, names [][]byte, place Key) error {
	for _, name := range names {
		conn.Send("TYPE", string(name))
		conn.Send("MEMORY", "USAGE", string(name))
	}
	var candidates []Key
	for _, name := range names {
		kind, err := conn.Receive()
		if err != nil && !moved(kind) {
			return fmt.Errorf("TYPE: %w", err)
		}
		bytes, err := receiveNumber(conn)
		if err != nil {
			return err
		}
		key := place
		key.Name, key.Type, key.Bytes = string(name), printable.Text(kind.Text()), bytes
		if !moved(kind) && key.Type != "none" && s.count(key) {
			candidates = append(candidates, key)
		}
	}
	for _, key := range candidates {
		if command := lengthCommands[key.Type]; command != "" {
			conn.Send(command, key.Name)
		}
	}
	for _, key := range candidates {
		if lengthCommands[key.Type] != "" {
			var err error
			if key.Length, err = receiveNumber(conn); err != nil {
				return err
			}
		}
		key.Name = printable.Text(key.Name)
		s.offer(key)
	}
	return nil
}

// moved reports whether a Cluster node has given the key away since it listed it.
func moved(reply resp.Value) bool {
	return reply.Kind == resp.Error && (strings.HasPrefix(reply.Text(), "MOVED ") || strings.HasPrefix(reply.Text(), "ASK "))
}

// receiveNumber reads 0 for an error reply: the command may be refused, or the key have changed its type.
func receiveNumber(conn *backend.Conn) (int64, error) {
	reply, err := conn.Receive()
	if reply.Kind == resp.Error {
		return 0, nil
	}
	return reply.Int, err
}

// count adds a key to the totals, and reports whether it may be among the largest.
func (s *scan) count(key Key) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	total, largest := s.totals[key.Type], s.largest[key.Type]
	s.totals[key.Type] = Total{key.Type, total.Keys + 1, total.Bytes + key.Bytes}
	return len(largest) < s.Top || key.Bytes == 0 || key.Bytes > largest[s.Top-1].Bytes
}

func (s *scan) offer(key Key) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// SCAN can return a key twice, which the search then finds.
	if at, found := slices.BinarySearchFunc(s.largest[key.Type], key, largestFirst); !found && at < s.Top {
		largest := slices.Insert(s.largest[key.Type], at, key)
		s.largest[key.Type] = largest[:min(len(largest), s.Top)]
	}
}
