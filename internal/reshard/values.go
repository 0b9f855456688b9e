package reshard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/transfer"
)

const (
	// A shard is read and written in batches of at most this many keys and about
	// this many bytes, which bounds the stall and the mover's memory.
	batchKeys  = 500
	batchBytes = 1 << 20
)

// route carries values from one database of a source to the same database of a
// destination, replacing what is there. A value that changes on the way may
// arrive torn; whoever tracks changes copies it again.
type route struct {
	source *backend.Conn // with db selected
	from   traits
	to     *link
	db     int
	// typed is set once the destination has refused the source's dumps.
	typed *bool
	// alias, if set, is the name at the destination of the one key carried.
	alias []byte
	// echoes is nil unless the source hears of the destination's writes.
	echoes echoes
	// onPage is called after each page of a big value.
	onPage func(bytes int64) error
}

func (r route) name(key []byte) []byte {
	if r.alias != nil {
		return r.alias
	}
	return key
}

func (r route) carry(values []value) error {
	var batch []value
	var size int64
	for i, v := range values {
		if v.big() {
			if err := r.carryInPages(v); err != nil {
				return err
			}
		} else {
			batch, size = append(batch, v), size+v.size
		}
		if len(batch) > 0 && (len(batch) == batchKeys || size >= batchBytes || i == len(values)-1) {
			err := r.carryWhole(batch)
			if !*r.typed && refusesDump(err) {
				*r.typed = true
				clear(r.echoes) // some were not written
				err = r.carryWhole(batch)
			}
			if at := slices.IndexFunc(batch, r.dumps); at >= 0 && refusesDump(err) {
				return fmt.Errorf("%w; a value of type %q, such as %s, moves only to a server of the same make, modules and version or later",
					err, batch[at].kind, inventory.Quote(batch[at].key))
			} else if err != nil {
				return err
			}
			batch, size = batch[:0], 0
		}
	}
	return nil
}

func refusesDump(err error) bool {
	return backend.IsReply(err) && (strings.Contains(err.Error(), "DUMP payload") || strings.Contains(err.Error(), "Bad data format"))
}

// dumps reports whether a value goes by DUMP and RESTORE.
func (r route) dumps(v value) bool {
	return v.kind != absent && (!*r.typed || !transfer.Supported(v.kind))
}

// needsPages reports whether one typed command cannot read all of a value.
func (r route) needsPages(v value) bool {
	return !r.dumps(v) && (v.kind == "stream" || v.kind == "hash" && r.from.fieldExpiry)
}

func (r route) carryWhole(values []value) error {
	var whole []value
	commands := make([][][]byte, 0, len(values))
	for _, v := range values {
		switch {
		case v.kind == absent:
			// If it has been created since, its type is unknown, and it is reported as changed.
			delete(r.echoes, string(v.key))
			commands = append(commands, r.to.removal(r.name(v.key)))
		case r.needsPages(v):
			if err := r.carryInPages(v); err != nil {
				return err
			}
		default:
			whole = append(whole, v)
		}
	}
	reads, echoing := 2, r.echoes != nil && !*r.typed
	if echoing {
		reads++
	}
	replies, err := pipeline(r.source, reads*len(whole), func(i int) [][]byte {
		switch v := whole[i/reads]; {
		case i%reads == 1:
			return [][]byte{wordPTTL, v.key}
		case i%reads == 2:
			return words("TIME")
		case r.dumps(v):
			return [][]byte{wordDump, v.key}
		default:
			return transfer.ReadCommand(v.kind, v.key)
		}
	})
	if err != nil {
		return err
	}
	for i, v := range whole {
		content, ttl := replies[reads*i], replies[reads*i+1]
		if err := cmp.Or(content.Err(), ttl.Err()); err != nil && !changedUnderfoot(err) {
			return fmt.Errorf("reading %s: %w", inventory.Quote(v.key), err)
		}
		if !echoing || !r.echoes.repeats(v.key, content, ttl.Int, replies[reads*i+2]) {
			commands = r.appendWrites(commands, v, content, ttl.Int)
		}
	}
	_, err = r.to.apply(r.db, commands)
	return err
}

// The replies of PTTL that are not times.
const (
	noExpiry = -1
	noKey    = -2
)

var wordRestore, wordReplace, wordZero = []byte("RESTORE"), []byte("REPLACE"), []byte("0")

func (r route) appendWrites(commands [][][]byte, v value, content resp.Value, ttl int64) [][][]byte {
	name := r.name(v.key)
	if content.IsNull() || content.Err() != nil || ttl == noKey {
		return append(commands, r.to.removal(name))
	}
	if !r.dumps(v) {
		commands = append(append(commands, r.to.removal(name)), transfer.WriteCommands(v.kind, name, content)...)
		return appendExpiry(commands, name, ttl)
	}
	restore := [][]byte{wordRestore, name, wordZero, content.Bytes, wordReplace}
	if ttl != noExpiry {
		restore[2] = strconv.AppendInt(nil, max(ttl, 1), 10) // to RESTORE, 0 means no expiry
	}
	if !r.to.unlink {
		return append(commands, r.to.removal(name), restore[:4])
	}
	return append(commands, restore)
}

func appendExpiry(commands [][][]byte, name []byte, ttl int64) [][][]byte {
	if ttl == noExpiry {
		return commands
	}
	return append(commands, [][]byte{[]byte("PEXPIRE"), name, strconv.AppendInt(nil, ttl, 10)}) // noKey deletes it
}

// changedUnderfoot reports whether a read failed because the key was replaced or
// deleted after its type was read.
func changedUnderfoot(err error) bool {
	reply, _ := errors.AsType[resp.ReplyError](err)
	return strings.HasPrefix(string(reply), "WRONGTYPE") || strings.HasPrefix(string(reply), "NOGROUP") || strings.HasPrefix(string(reply), "ERR no such key")
}

// unfinishedLife removes the pages of a value that a dead mover left half written.
const unfinishedLife = 24 * time.Hour

func (r route) carryInPages(v value) error {
	name := r.name(v.key)
	opening := [][][]byte{r.to.removal(name)}
	var writeErr error
	pager := transfer.Pager{Source: r.source, From: v.key, To: name, StreamCounters: r.to.streamCounters}
	pager.Write = func(commands [][][]byte) error {
		size := 0
		for _, command := range commands {
			for _, word := range command {
				size += len(word)
			}
		}
		if !r.to.fieldExpiry && slices.ContainsFunc(commands, func(command [][]byte) bool { return string(command[0]) == "HPEXPIRE" }) {
			writeErr = placement.Blame(r.to.shard.Name, errors.New("it cannot expire a hash's fields; upgrade it to Redis 7.4, or HPERSIST them"))
			return writeErr
		}
		if opening != nil {
			commands, opening = appendExpiry(append(opening, commands...), name, unfinishedLife.Milliseconds()), nil
		}
		if _, writeErr = r.to.apply(r.db, commands); writeErr == nil {
			writeErr = r.onPage(int64(size))
		}
		return writeErr
	}
	err := pager.Copy(v.kind)
	if err != nil && (writeErr != nil || !changedUnderfoot(err)) {
		return fmt.Errorf("copying %s: %w", inventory.Quote(v.key), err)
	}
	if v.settings != nil && r.to.idempotence && err == nil {
		opening = append(opening, append([][]byte{[]byte("XCFGSET"), name}, words(v.settings...)...))
	}
	ttl, err := r.source.Do("PTTL", string(v.key))
	if err == nil {
		_, err = r.to.apply(r.db, appendExpiry(append(opening, [][]byte{[]byte("PERSIST"), name}), name, ttl.Int))
	}
	return err
}
