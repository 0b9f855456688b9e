package admin

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

const (
	surveyInterval = 3 * time.Second
	surveyPatience = time.Second
	slowlogEntries = "8"
)

// account is what a shard says of itself.
type account struct {
	keys, memory, maxMemory int64
	evicts                  bool
	slow                    []stats.SlowCommand
}

// survey asks the shards about themselves while someone is watching.
type survey struct {
	mutex    sync.Mutex
	started  time.Time
	running  int
	accounts map[*backend.Shard]account
}

// refresh asks again in the background if the accounts are old, so that a hung shard does not delay the status.
func (s *survey) refresh(members []member, allDatabases bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.running > 0 || time.Since(s.started) < surveyInterval {
		return
	}
	kept := map[*backend.Shard]account{}
	for _, m := range members {
		if old, known := s.accounts[m.shard]; known && time.Since(s.started) < 3*surveyInterval {
			kept[m.shard] = old
		}
	}
	s.started, s.running, s.accounts = time.Now(), len(members), kept
	go func() {
		_ = parallel.Each(members, func(_ int, m member) error {
			fresh, answered := ask(m.shard, allDatabases)
			s.mutex.Lock()
			defer s.mutex.Unlock()
			if s.running--; answered {
				s.accounts[m.shard] = fresh
			} else {
				delete(s.accounts, m.shard)
			}
			return nil
		})
	}()
}

func (s *survey) accountOf(shard *backend.Shard) (a account, known bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	a, known = s.accounts[shard]
	return a, known
}

func ask(shard *backend.Shard, allDatabases bool) (a account, answered bool) {
	if shard == nil || shard.Down() {
		return a, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), surveyPatience)
	defer cancel()
	conn, err := inventory.Dial(ctx, shard, backend.DialOptions{})
	if err != nil {
		return a, false
	}
	defer conn.Close()
	conn.Timeout = surveyPatience
	memory, err := inventory.ReadInfo(conn, "memory")
	if err != nil {
		return a, false
	}
	a.memory, a.maxMemory, a.evicts = memory.Int("used_memory"), memory.Int("maxmemory"), memory["maxmemory_policy"] != "noeviction"
	databases, err := inventory.Databases(conn, allDatabases)
	if err != nil {
		return a, false
	}
	for _, database := range databases {
		a.keys += database.Keys
	}
	entries, _ := conn.Do("SLOWLOG", "GET", slowlogEntries) // many users may not read it
	for _, entry := range entries.Items {
		if slow, ok := slowCommandOf(entry); ok {
			slow.Shard = shard.Name
			a.slow = append(a.slow, slow)
		}
	}
	return a, true
}

// mergeSlow adds a shard's slow log to what the proxy has timed. Where both saw one command, the proxy knows its
// client and the shard its key.
func mergeSlow(timed, logged []stats.SlowCommand) []stats.SlowCommand {
	const skew = 2 * time.Second // the log has whole seconds
	for _, entry := range logged {
		i := slices.IndexFunc(timed, func(c stats.SlowCommand) bool {
			return c.Client != "" && c.Shard == entry.Shard && c.Command == entry.Command && (c.Key == "" || c.Key == entry.Key) &&
				c.At.Sub(entry.At).Abs() < skew && (c.Latency-entry.Latency).Abs() < entry.Latency/4
		})
		if i < 0 {
			timed = append(timed, entry)
		} else {
			timed[i].Key = entry.Key
		}
	}
	return timed
}

// slowCommandOf reads an entry of SLOWLOG GET. Of the arguments it keeps only the first key: the rest can be secrets.
func slowCommandOf(entry resp.Value) (slow stats.SlowCommand, ok bool) {
	if len(entry.Items) < 4 || len(entry.Items[3].Items) == 0 {
		return slow, false
	}
	var args [][]byte
	for _, arg := range entry.Items[3].Items {
		args = append(args, arg.Bytes)
	}
	slow.At, slow.Latency = time.Unix(entry.Items[1].Int, 0), time.Duration(entry.Items[2].Int)*time.Microsecond
	slow.Command = strings.ToLower(string(args[0]))
	if spec := command.Lookup(args); spec != nil && spec.Accepts(len(args)) {
		slow.Command = spec.Name
		if keys := spec.Keys(nil, args); len(keys) > 0 {
			slow.Key = string(args[keys[0]])
		}
	}
	return slow, slow.Latency >= stats.SlowLatency && !inventory.Reserved([]byte(slow.Key))
}
