// Package inventory asks a shard what it holds.
package inventory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// ReservedPrefix starts the names of Ringside's own keys, which Scan leaves out.
const ReservedPrefix = backend.ReservedPrefix

// Reserved reports whether a key is one of Ringside's own.
func Reserved(key []byte) bool { return bytes.HasPrefix(key, []byte(ReservedPrefix)) }

// Unknown reports whether err says that the server lacks the command.
func Unknown(err error) bool {
	reply, ok := errors.AsType[resp.ReplyError](err)
	return ok && strings.HasPrefix(string(reply), "ERR unknown command")
}

// Scanner walks the keys of a connection's current database. The zero value
// starts at the beginning.
type Scanner struct {
	// Match is a glob pattern, or empty for every key.
	Match string
	// Count is SCAN's COUNT; 0 means 1000.
	Count int
	// IncludesReserved also returns Ringside's own keys.
	IncludesReserved bool
	cursor           string
}

// Done reports whether the walk has ended.
func (s *Scanner) Done() bool { return s.cursor == "0" }

// Next returns some more keys, or none.
func (s *Scanner) Next(conn *backend.Conn) ([][]byte, error) {
	args := []string{"SCAN", "0", "COUNT", "1000"}
	if s.cursor != "" {
		args[1] = s.cursor
	}
	if s.Count != 0 {
		args[3] = strconv.Itoa(s.Count)
	}
	if s.Match != "" {
		args = append(args, "MATCH", s.Match)
	}
	reply, err := conn.Do(args...)
	if err != nil {
		return nil, fmt.Errorf("SCAN: %w", err)
	}
	if len(reply.Items) != 2 {
		return nil, fmt.Errorf("SCAN: %w", resp.ReplyError("ERR the reply is not a cursor and keys"))
	}
	s.cursor = reply.Items[0].Text()
	keys := make([][]byte, 0, len(reply.Items[1].Items))
	for _, key := range reply.Items[1].Items {
		if s.IncludesReserved || !Reserved(key.Bytes) {
			keys = append(keys, key.Bytes)
		}
	}
	return keys, nil
}

// Sample returns about count keys of the connection's database, or all if there
// are fewer. SCAN's order follows the server's own hash, so its start is a fair
// sample for any other.
func Sample(conn *backend.Conn, count int) (sample [][]byte, whole bool, err error) {
	const maxCalls = 1000 // a table that has been emptied can stay large
	scanner := Scanner{Count: min(count, 1000)}
	for call := 0; call < maxCalls && !scanner.Done() && len(sample) < count; call++ {
		keys, err := scanner.Next(conn)
		if err != nil {
			return nil, false, err
		}
		sample = append(sample, keys...)
	}
	return sample, scanner.Done(), nil
}

// ReadInfo returns one section of INFO, or the default ones for "default".
func ReadInfo(conn *backend.Conn, section string) (backend.Info, error) {
	reply, err := conn.Do("INFO", section)
	if err != nil {
		return nil, fmt.Errorf("INFO: %w", err)
	}
	return backend.ParseInfo(reply.Text()), nil
}

// Database is a database that holds keys, numbered as clients see it.
type Database struct {
	Number int
	// Keys counts Ringside's own too.
	Keys int64
}

// Databases lists a shard's databases, in order and always with database 0. If
// all is false, clients reach only that one and conn must have it selected;
// otherwise conn may be left on it.
func Databases(conn *backend.Conn, all bool) ([]Database, error) {
	if all {
		info, err := ReadInfo(conn, "keyspace")
		if backend.IsRefusal(err) {
			return tryDatabases(conn)
		} else if err != nil {
			return nil, err
		}
		sizes := map[int]int64{0: 0}
		for name, value := range info {
			var database Database
			if _, err := fmt.Sscanf(name+":"+value, "db%d:keys=%d", &database.Number, &database.Keys); err == nil {
				sizes[database.Number] = database.Keys
			}
		}
		var databases []Database
		for _, number := range slices.Sorted(maps.Keys(sizes)) {
			databases = append(databases, Database{number, sizes[number]})
		}
		return databases, nil
	}
	size, err := conn.Do("DBSIZE")
	if err != nil {
		return nil, fmt.Errorf("DBSIZE: %w", err)
	}
	return []Database{{0, size.Int}}, nil
}

// tryDatabases is Databases for a user who is denied INFO, as by -@dangerous.
func tryDatabases(conn *backend.Conn) (databases []Database, err error) {
	const most = 1 << 16
	number := 0
	for ; number < most; number++ {
		if _, err := conn.Do("SELECT", strconv.Itoa(number)); err != nil && !backend.IsRefusal(err) {
			return nil, err
		} else if err != nil && number > 0 {
			break
		}
		selected, err := Databases(conn, false)
		if err != nil {
			return nil, err
		} else if number == 0 || selected[0].Keys > 0 {
			databases = append(databases, Database{number, selected[0].Keys})
		}
	}
	if number > 1 {
		_, err = conn.Do("SELECT", "0")
	}
	return databases, err
}

// Select moves a connection to a shard's database, numbered as clients see it.
func Select(conn *backend.Conn, shard *backend.Shard, db int) error {
	if _, err := conn.Do("SELECT", strconv.Itoa(shard.Endpoint().Database+db)); err != nil {
		return fmt.Errorf("SELECT %d: %w", db, err)
	}
	return nil
}

// RunInDatabase calls run with conn on database db. conn is on database 0 before and after.
func RunInDatabase(conn *backend.Conn, shard *backend.Shard, db int, run func() error) error {
	if db == 0 {
		return run()
	}
	if err := Select(conn, shard, db); err != nil {
		return err
	}
	runErr := run()
	return cmp.Or(Select(conn, shard, 0), runErr)
}

// Walk visits the keys of each of a shard's databases, in batches, on a
// connection of its own. A limit above 0 ends the walk of a database after about
// that many keys; each key then stands for Weight keys.
func Walk(ctx context.Context, shard *backend.Shard, allDatabases bool, limit int, visit func(Batch) error) error {
	conn, err := Dial(ctx, shard, backend.DialOptions{})
	if err != nil {
		return err
	}
	defer conn.Close()
	databases, err := Databases(conn, allDatabases)
	if err != nil {
		return err
	}
	for _, database := range databases {
		if database.Number != 0 {
			if err := Select(conn, shard, database.Number); err != nil {
				return err
			}
		}
		batch := Batch{Conn: conn, DB: database.Number, Weight: 1}
		for scanner, whole := (Scanner{}), false; !whole; {
			if limit == 0 {
				batch.Keys, err = scanner.Next(conn)
				whole = scanner.Done()
			} else if batch.Keys, whole, err = Sample(conn, limit); !whole {
				batch.Weight, whole = max(1, float64(database.Keys)/float64(max(1, len(batch.Keys)))), true
			}
			if err = cmp.Or(err, context.Cause(ctx)); err == nil {
				err = visit(batch)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Batch is some keys of one database, which Conn has selected.
type Batch struct {
	Conn   *backend.Conn
	DB     int
	Keys   [][]byte
	Weight float64
}

// patience is the least time allowed for a reply: work in bulk can wait longer than a client.
const patience = 10 * time.Second

// Dial returns a connection for work in bulk, named as Ringside's own.
func Dial(ctx context.Context, shard *backend.Shard, options backend.DialOptions) (*backend.Conn, error) {
	conn, err := shard.Dial(ctx, options)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Do("CLIENT", "SETNAME", "ringside:tool"); err != nil && !backend.IsRefusal(err) {
		conn.Close()
		return nil, err
	}
	conn.Timeout = max(conn.Timeout, patience)
	return conn, nil
}

// Quote spells a key for a terminal or a log.
func Quote(key []byte) string {
	const longest = 120
	if len(key) > longest {
		return strconv.Quote(string(key[:longest])) + "..."
	}
	return strconv.Quote(string(key))
}
