package reshard

import (
	"fmt"
	"strconv"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/transfer"
)

// bigValue is the size from which a value is copied in pages.
const bigValue = 512 << 10

// absent is the kind of a key that does not exist.
const absent = "none"

// value is a key on its way.
type value struct {
	key  []byte
	kind string // as TYPE replies
	size int64  // an estimate of its memory

	// A large stream of Redis 8.6 or later has settings for XCFGSET. It is
	// indivisible while it remembers its producers' IDs, which only DUMP can read.
	settings    []string
	indivisible bool
}

func (v value) big() bool { return v.size > bigValue && !v.indivisible && transfer.Supported(v.kind) }

var lengthCommands = map[string]string{"string": "STRLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "hash": "HLEN", "stream": "XLEN"}

// pipeline sends the commands and returns their replies, error replies included.
func pipeline(conn *backend.Conn, count int, command func(i int) [][]byte) ([]resp.Value, error) {
	for i := range count {
		conn.SendBytes(command(i))
	}
	return conn.ReceiveAll(count)
}

var wordType, wordMemory, wordUsage, wordDump, wordPTTL = []byte("TYPE"), []byte("MEMORY"), []byte("USAGE"), []byte("DUMP"), []byte("PTTL")

// measure finds each key's type and size.
func measure(conn *backend.Conn, keys [][]byte) ([]value, error) {
	replies, err := pipeline(conn, 2*len(keys), func(i int) [][]byte {
		if i%2 == 0 {
			return [][]byte{wordType, keys[i/2]}
		}
		return [][]byte{wordMemory, wordUsage, keys[i/2]}
	})
	if err != nil {
		return nil, err
	}
	values := make([]value, len(keys))
	var unsized []*value
	for i, key := range keys {
		if err := replies[2*i].Err(); err != nil {
			return nil, fmt.Errorf("TYPE %s: %w", inventory.Quote(key), err)
		}
		values[i] = value{key: key, kind: replies[2*i].Text(), size: replies[2*i+1].Int}
		if replies[2*i+1].Err() != nil && lengthCommands[values[i].kind] != "" {
			unsized = append(unsized, &values[i])
		}
	}
	// Without MEMORY USAGE a length has to do.
	const bytesPerElement = 100
	replies, err = pipeline(conn, len(unsized), func(i int) [][]byte { return [][]byte{[]byte(lengthCommands[unsized[i].kind]), unsized[i].key} })
	for i, reply := range replies {
		if unsized[i].size = reply.Int; unsized[i].kind != "string" {
			unsized[i].size *= bytesPerElement
		}
	}
	for i := 0; i < len(values) && err == nil; i++ {
		if values[i].kind == "stream" && values[i].big() {
			err = values[i].readIdempotence(conn)
		}
	}
	return values, err
}

func (v *value) readIdempotence(conn *backend.Conn) error {
	info, err := conn.Do("XINFO", "STREAM", string(v.key))
	if backend.IsReply(err) {
		return nil // the copy asks again, and judges the error
	}
	if duration, size := info.Field("idmp-duration").Int, info.Field("idmp-maxsize").Int; duration > 0 {
		v.settings = []string{"IDMP-DURATION", strconv.FormatInt(duration, 10), "IDMP-MAXSIZE", strconv.FormatInt(size, 10)}
		v.indivisible = info.Field("iids-tracked").Int > 0
	}
	return err
}
