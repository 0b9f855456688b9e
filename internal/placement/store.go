package placement

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// ErrChanged reports that a shard's record was not the expected one.
var ErrChanged = errors.New("its placement record has changed")

var headerEnd = strconv.Itoa(headerLength - 1)

// GuardScript starts a Lua script that does nothing, and returns 0, unless
// RecordKey (KEYS[1]) has the header ARGV[1].
var GuardScript = "if redis.call('GETRANGE', KEYS[1], 0, " + headerEnd + ") ~= ARGV[1] then return 0 end "

// swapScript writes ARGV[2] as the record or, given ARGV[4], over its start. It
// also succeeds if the new record is there already. It starts with a DEL because
// Redis lets a script that has written go on when memory is full, in every version.
var swapScript = "if redis.call('GETRANGE', KEYS[1], 0, " + headerEnd + ") == ARGV[2]:sub(1, " + headerEnd + " + 1) then ARGV[1] = ARGV[2]:sub(1, " + headerEnd + " + 1) end " + GuardScript + `
redis.call('DEL', KEYS[2])
if ARGV[4] then redis.call('SETRANGE', KEYS[1], 0, ARGV[2])
elseif ARGV[2] == '' then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], ARGV[2]) end
if ARGV[3] ~= '0' then redis.call('SET', KEYS[2], '', 'PX', ARGV[3]) end
return 1`

func headerCommand() []string { return []string{"GETRANGE", RecordKey, "0", headerEnd} }

// ReadHeader returns the header of the record in the connection's database.
func ReadHeader(conn *backend.Conn) (Header, error) {
	reply, err := conn.Do(headerCommand()...)
	if err != nil {
		return Header{}, recordError(err)
	}
	return ParseHeader(reply.Text())
}

func readRecord(conn *backend.Conn) (*Record, Header, error) {
	reply, err := conn.Do("GET", RecordKey)
	if err != nil {
		return nil, Header{}, recordError(err)
	}
	return ParseRecord(reply.Text())
}

func recordError(err error) error {
	if strings.HasPrefix(err.Error(), "WRONGTYPE") {
		return ErrUnreadable
	}
	return clusterError(err)
}

// ErrClusterNode reports a shard that could hold only some keys, and no record.
var ErrClusterNode = errors.New("it is a node of a Redis Cluster; name it under `cluster`, in place of `shards`")

func clusterError(err error) error {
	if reply, ok := errors.AsType[resp.ReplyError](err); ok {
		if code, _, _ := strings.Cut(string(reply), " "); code == "MOVED" || code == "CLUSTERDOWN" || code == "CROSSSLOT" {
			return ErrClusterNode
		}
	}
	return err
}

// Swap stores value, or deletes the record if that is empty, provided that the
// header is the expected one. A lease that is not 0 is started with it.
func Swap(conn *backend.Conn, expect Header, value string, lease time.Duration) error {
	err := runSwap(conn, expect, value, lease)
	if lease == 0 && cannotRunScript(conn, err) {
		return swapWithoutScript(conn, expect, value)
	}
	return err
}

// Advance is Swap for a mover, which may know the record that it replaces, and
// then sends only what differs. A whole record for every shard is the square of
// their number, which is too much to send while requests wait.
func Advance(conn *backend.Conn, shard string, expect Header, previous, next *Record, lease time.Duration) error {
	if patch, fits := next.patch(previous, shard); fits && previous.Header(shard) == expect {
		return runSwap(conn, expect, patch, lease, "patch")
	}
	return Swap(conn, expect, next.Encode(shard), lease)
}

func runSwap(conn *backend.Conn, expect Header, value string, lease time.Duration, more ...string) error {
	reply, err := conn.Do(append([]string{"EVAL", swapScript, "2", RecordKey, LeaseKey, expect.String(), value, strconv.FormatInt(lease.Milliseconds(), 10)}, more...)...)
	if err == nil && reply.Int != 1 {
		return ErrChanged
	}
	if cannotRunScript(conn, err) {
		return err
	}
	return clusterError(err)
}

func swapWithoutScript(conn *backend.Conn, expect Header, value string) error {
	if expect.Missing() {
		reply, err := conn.Do("SET", RecordKey, value, "NX")
		if err != nil || !reply.IsNull() {
			return err
		}
	} else if _, err := conn.Do("WATCH", RecordKey); err != nil {
		return err
	}
	stored, err := ReadHeader(conn)
	switch {
	case err != nil || value != "" && !stored.Missing() && strings.HasPrefix(value, stored.String()):
		return err
	case stored != expect || expect.Missing():
		return ErrChanged
	}
	write := []string{"SET", RecordKey, value}
	if value == "" {
		write = []string{"DEL", RecordKey}
	}
	var reply resp.Value
	for _, args := range [][]string{{"MULTI"}, write, {"EXEC"}} {
		if reply, err = conn.Do(args...); err != nil {
			return err
		}
	}
	if reply.IsNull() {
		return ErrChanged
	}
	return nil
}

// readSite returns a shard's record. If that is known, which may be nil, its body is not fetched.
func readSite(shard *backend.Shard, conn *backend.Conn, known *Record) Reading {
	r := Reading{Endpoint: digestEndpoint(shard.Endpoint()), Server: digestServer(conn.RunID(), shard.Endpoint())}
	r.Header, r.Err = ReadHeader(conn)
	if r.Err != nil || r.Header.Missing() {
		return r
	}
	if known != nil && known.stamp == r.Header.Stamp {
		r.Record = known
	} else {
		r.Record, r.Header, r.Err = readRecord(conn)
	}
	if r.Record != nil && r.Record.Phase != Stable {
		r.Leased, r.Err = readLease(conn)
	} else if r.Record != nil && r.Record != known && r.Record.Epoch == firstEpoch {
		r.Leased, r.Err = readCreationLease(conn, r.Header)
	}
	return r
}

func readLease(conn *backend.Conn) (isLeased bool, err error) {
	exists, err := conn.Do("EXISTS", LeaseKey)
	return exists.Int == 1, err
}

// readCreationLease reports whether the first record with this header may be, or has just been, withdrawn.
func readCreationLease(conn *backend.Conn, header Header) (isLeased bool, err error) {
	isLeased, err = readLease(conn)
	if isLeased || err != nil && !backend.IsRefusal(err) {
		return isLeased, err
	}
	stored, err := ReadHeader(conn)
	return stored != header, err
}

// probeScripting returns whether the shard runs scripts on the record and its lease, or nil if it could not tell.
func probeScripting(conn *backend.Conn) *bool {
	_, err := conn.Do("EVAL", "return 1", "2", RecordKey, LeaseKey)
	if err != nil && !cannotRunScript(conn, err) {
		return nil
	}
	return new(err == nil)
}

// cannotRunScript reports whether err is a lasting refusal of a script on the record and its lease. A managed service
// that spreads one database over several nodes refuses it because the two keys are in different slots.
func cannotRunScript(conn *backend.Conn, err error) bool {
	return backend.IsRefusal(err) || isCrossSlot(err) && conn.IsStandalone()
}

func isCrossSlot(err error) bool {
	reply, ok := errors.AsType[resp.ReplyError](err)
	return ok && strings.HasPrefix(string(reply), "CROSSSLOT")
}

// Forbidden reports whether the shard will not let this user read the record.
func (r Reading) Forbidden() bool { return backend.IsRefusal(r.Err) }

// Answered reports whether the shard could be reached.
func (r Reading) Answered() bool {
	return r.Err == nil || r.Forbidden() || errors.Is(r.Err, ErrUnreadable)
}
