// Package rdb reads and writes Redis's snapshot format, and the DUMP payloads
// that are built from the same pieces.
//
// A file is a nine-byte header, records, an end marker and a checksum:
//
//	"REDIS0010"
//	FA name value         auxiliary field
//	F5 source             function library
//	FE index              the database of the keys that follow
//	FB keys expiring      sizes of that database, a hint
//	[FC ms] type key value
//	FF crc64
//
// A DUMP payload is "type value", a two-byte version and the checksum.
//
// The writing half appends to byte slices and emits only what Redis 7.0
// understands. The reading half takes every encoding that Redis 2.8 to 8.x and
// Valkey use for strings, lists, sets, sorted sets, hashes, streams and Bloom
// filters, and refuses everything else by name. It trusts no length: memory
// grows only as data really arrives.
package rdb

import (
	"errors"
	"fmt"
)

// Version is the format version that this package writes, that of Redis 7.0.
const Version = 10

const (
	firstVersionWithChecksum = 5
	// Valkey 9 forked the format. It numbers its versions from 80 and gives
	// its own meaning to value types above 21.
	firstValkeyVersion = 80
	// New encodings always get new type numbers, which are refused one by
	// one, so a version that is merely newer is no reason to refuse a file.
	lastVersion = 99
)

// MaxStringSize bounds one string or one packed collection.
const MaxStringSize = 1<<31 - 1

// Kind is a value's type as commands see it, whatever its encoding.
type Kind uint8

// The kinds of value that this package reads and writes.
const (
	KindString Kind = iota + 1
	KindList
	KindSet
	KindSortedSet
	KindHash
	KindStream
	KindBloom
)

// Value types on disk.
const (
	typeString            = 0
	typeList              = 1
	typeSet               = 2
	typeSortedSetText     = 3
	typeHash              = 4
	typeSortedSet         = 5
	typeModule            = 7
	typeHashZipmap        = 9
	typeListZiplist       = 10
	typeSetIntset         = 11
	typeSortedSetZiplist  = 12
	typeHashZiplist       = 13
	typeListZiplists      = 14
	typeStream1           = 15
	typeHashListpack      = 16
	typeSortedSetListpack = 17
	typeListListpacks     = 18
	typeStream2           = 19 // adds counters for consumer lag
	typeSetListpack       = 20
	typeStream3           = 21 // adds each consumer's active time
	typeValkeyHashExpiry  = 22
	typeHashExpiry        = 24
	typeHashListpackTTL   = 25
	typeStream4           = 26 // adds idempotent producers
	typeStream5           = 27 // adds entries released by XNACK
	typeArray             = 28
)

// Records other than keys.
const (
	opKeyMetadata   = 243 // in Valkey, a slot import
	opSlotInfo      = 244
	opFunction      = 245
	opFunctionDraft = 246
	opModuleAux     = 247
	opIdle          = 248
	opFrequency     = 249
	opAux           = 250
	opResize        = 251
	opExpireMillis  = 252
	opExpireSeconds = 253
	opSelect        = 254
	opEnd           = 255
)

// The first byte of a length. Below length14 it is the length itself; from
// stringInt8 on it announces a specially encoded string.
const (
	length14    = 0x40
	length32    = 0x80
	length64    = 0x81
	stringInt8  = 0xc0
	stringInt16 = 0xc1
	stringInt32 = 0xc2
	stringLZF   = 0xc3
)

var (
	// ErrUnsupported marks sound data of a kind that this package does not read.
	ErrUnsupported = errors.New("not supported")
	// ErrChecksum marks a file or payload that does not match its checksum.
	ErrChecksum = errors.New("wrong checksum")
)

// Error says where reading stopped, and why.
type Error struct {
	Offset int64  // bytes read up to the fault
	Key    []byte // the key being read, or nil
	Err    error
}

func (e *Error) Error() string {
	if e.Key != nil {
		return fmt.Sprintf("offset %d, key %.100q: %v", e.Offset, e.Key, e.Err)
	}
	return fmt.Sprintf("offset %d: %v", e.Offset, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

func unsupported(what string) error {
	return fmt.Errorf("%s: %w", what, ErrUnsupported)
}
