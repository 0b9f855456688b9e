package engine

import (
	"github.com/ringside-proxy/ringside/engine/bloom"
	"github.com/ringside-proxy/ringside/engine/hash"
	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/engine/list"
	"github.com/ringside-proxy/ringside/engine/set"
	"github.com/ringside-proxy/ringside/engine/stream"
	"github.com/ringside-proxy/ringside/engine/zset"
)

// These make each data structure a keyspace.Value. Being one pointer each, they cost no allocation of their own.
type (
	listValue      struct{ *list.List }
	hashValue      struct{ *hash.Hash }
	setValue       struct{ *set.Set }
	sortedSetValue struct{ *zset.Set }
	streamValue    struct{ *stream.Stream }
	bloomValue     struct{ *bloom.Filter }
)

// What a missing key reads as. Every engine shares them, so they are never changed.
var (
	noList      = listValue{new(list.List)}
	noHash      = hashValue{new(hash.Hash)}
	noSet       = setValue{new(set.Set)}
	noSortedSet = sortedSetValue{new(zset.Set)}
	noStream    = streamValue{new(stream.Stream)}
	noBloom     = bloomValue{}
)

func (listValue) Type() string      { return "list" }
func (hashValue) Type() string      { return "hash" }
func (setValue) Type() string       { return "set" }
func (sortedSetValue) Type() string { return "zset" }
func (streamValue) Type() string    { return "stream" }
func (bloomValue) Type() string     { return "MBbloom--" }

func (streamValue) Encoding() string { return "stream" }
func (bloomValue) Encoding() string  { return "raw" }

func (v listValue) Clone() keyspace.Value      { return listValue{v.List.Clone()} }
func (v hashValue) Clone() keyspace.Value      { return hashValue{v.Hash.Clone()} }
func (v setValue) Clone() keyspace.Value       { return setValue{v.Set.Clone()} }
func (v sortedSetValue) Clone() keyspace.Value { return sortedSetValue{v.Set.Clone()} }
func (v streamValue) Clone() keyspace.Value    { return streamValue{v.Stream.Clone()} }
func (v bloomValue) Clone() keyspace.Value     { return bloomValue{v.Filter.Clone()} }

// typeOf returns the name that TYPE replies.
func (db *database) typeOf(found entry) string {
	switch {
	case !found.Exists():
		return "none"
	case found.IsString():
		return "string"
	}
	return db.Value(found).Type()
}

// collection is a value that has elements.
type collection interface {
	keyspace.Value
	Len() int
}

// lengthCommand serves LLEN, HLEN, SCARD, ZCARD and XLEN.
func lengthCommand[V collection](absent V) handlerFunc {
	return func(s *Session, args [][]byte) error {
		value, err := read(s, args[1], absent)
		if err == nil {
			s.int(value.Len())
		}
		return err
	}
}

// removeCommand serves HDEL, SREM and ZREM.
func removeCommand[V collection](absent V, remove func(V, []byte) bool, class eventClass, event string) handlerFunc {
	return func(s *Session, args [][]byte) error {
		value, found, err := change(s, args[1], absent)
		if err != nil {
			return err
		}
		removed := 0
		for _, element := range args[2:] {
			removed += countTrue(value.Len() > 0 && remove(value, element))
		}
		if removed > 0 {
			s.shrunk(args[1], found, value.Len(), class, event)
		}
		s.int(removed)
		return nil
	}
}
