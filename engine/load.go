package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/engine/rdb"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// streamDatabaseField tells a replica which database the commands after a snapshot start in.
const streamDatabaseField = "repl-stream-db"

// dataset is the contents of a snapshot, read without touching the engine.
type dataset struct {
	config         *config
	access         uint32 // for each key
	expiredBefore  int64  // keys that expire before this are left out
	databases      [databaseCount]*keyspace.Keyspace
	claimed        [databaseCount]int
	libraries      [][]byte
	streamDatabase int
}

// newDataset needs the lock.
func (e *Engine) newDataset() *dataset {
	c := e.config
	return &dataset{config: &c, access: e.firstUse()}
}

// read reads a whole file. If it fails it keeps nothing.
func (d *dataset) read(r *rdb.Reader) error {
	for {
		record, err := r.Next()
		if errors.Is(err, io.EOF) && !errors.As(err, new(*rdb.Error)) {
			return nil
		} else if err == nil {
			err = d.add(r, record)
		}
		if err != nil {
			d.release()
			return err
		}
	}
}

func (d *dataset) add(r *rdb.Reader, record *rdb.Record) error {
	if record.DB >= databaseCount {
		return r.Fail(fmt.Errorf("database %d: the engine has %d", record.DB, databaseCount))
	}
	switch record.Type {
	case rdb.RecordKey:
		return d.addKey(r, record)
	case rdb.RecordResize:
		d.claimed[record.DB] = int(min(record.Keys, unlimited))
	case rdb.RecordFunction:
		d.libraries = append(d.libraries, bytes.Clone(record.Text))
	case rdb.RecordAux:
		if index, err := strconv.ParseUint(string(record.Text), 10, 8); string(record.Key) == streamDatabaseField && err == nil {
			d.streamDatabase = int(index % databaseCount)
		}
	}
	return nil
}

func (d *dataset) addKey(r *rdb.Reader, record *rdb.Record) (err error) {
	var text []byte
	var value keyspace.Value
	if record.Kind == rdb.KindString {
		text, err = r.ReadString()
	} else if value, err = readValue(r, record.Kind, d.config); value == nil {
		return err
	}
	var expireAt int64
	if record.Expires {
		expireAt = max(record.ExpireAt, 1)
	}
	if err != nil || record.Expires && expireAt < d.expiredBefore {
		return err
	}
	if d.databases[record.DB] == nil {
		d.databases[record.DB] = keyspace.New()
	}
	keys := d.databases[record.DB]
	// The file's claim is believed only as far as keys really arrive.
	const trust = 64
	keys.Reserve(min(d.claimed[record.DB], trust*(keys.Len()+1)))
	switch {
	case keys.Find(record.Key).Exists():
		return r.Fail(errors.New("the key occurs twice"))
	case keys.Full():
		return r.Fail(errors.New("the database is over its limit of 30 GiB of keys and short strings"))
	case value == nil:
		keys.PutString(entry{}, record.Key, text, expireAt).SetAccess(d.access)
	default:
		keys.PutValue(entry{}, record.Key, value, expireAt).SetAccess(d.access)
	}
	return nil
}

func (d *dataset) release() {
	for i, keys := range d.databases {
		if d.databases[i] = nil; keys != nil {
			keys.Release()
		}
	}
}

// install replaces all of the engine's data. It needs the lock.
func (e *Engine) install(d *dataset) error {
	libraries, err := e.withLibraries(catalog{}, d.libraries, false, fromLog)
	if err != nil {
		d.release()
		return fmt.Errorf("a function library: %w", err)
	}
	e.scripting.catalog = libraries
	for i, keys := range d.databases {
		if keys == nil {
			keys = keyspace.New()
		}
		e.replaceKeyspace(e.database(i), keys).Release()
	}
	e.invalidateAll()
	e.eviction = eviction{level: e.usedMemory()}
	return nil
}

// replay applies a command from the log or the primary, within the current unit. It has succeeded before, so if it
// fails now the data would differ.
func (s *Session) replay(args [][]byte) error {
	// Redis 8 passes HINCRBYFLOAT on as "HSETEX key KEEPTTL FIELDS 1 field value". No field has an expiry here.
	if len(args) == 7 && command.Is(args[0], "hsetex") && command.Is(args[2], "keepttl") && command.Is(args[3], "fields") {
		args = [][]byte{[]byte("HSET"), args[1], args[5], args[6]}
	}
	spec := command.Lookup(args)
	if !Supports(spec) || !spec.Accepts(len(args)) {
		return fmt.Errorf("the command %.40q is not supported, or not with %d arguments", args[0], len(args)-1)
	}
	if !spec.Flags.Has(command.Write) && handlers[spec.ID].traits&(mayReplicate|replayed) == 0 {
		return fmt.Errorf("the command %s changes no data, and has no place here", spec.Name)
	}
	s.engine.current, s.lastCommand, s.lastActive, s.out = s, spec, s.engine.clock, reuse(s.out)
	if s.call(spec, args); resp.IsError(s.out) {
		return fmt.Errorf("the command %s failed: %.200q", spec.Name, resp.Payload(s.out))
	}
	return nil
}
