package rdb

import (
	"encoding/binary"
	"fmt"
	"math"
)

// AppendHeader starts a file.
func AppendHeader(out []byte) []byte { return fmt.Appendf(out, "REDIS%04d", Version) }

// AppendAux appends an auxiliary field.
func AppendAux(out []byte, name, value string) []byte {
	return AppendString(AppendString(append(out, opAux), []byte(name)), []byte(value))
}

// AppendFunction appends a function library.
func AppendFunction(out, source []byte) []byte {
	return AppendString(append(out, opFunction), source)
}

// AppendSelect names the database of the keys that follow. A file may return
// to a database any number of times.
func AppendSelect(out []byte, db int) []byte { return AppendLength(append(out, opSelect), uint64(db)) }

// AppendResize tells a loader how many keys the selected database has.
func AppendResize(out []byte, keys, expiring int) []byte {
	return AppendLength(AppendLength(append(out, opResize), uint64(keys)), uint64(expiring))
}

// AppendExpiry gives the next key an expiry time in Unix milliseconds.
func AppendExpiry(out []byte, at int64) []byte { return appendMillis(append(out, opExpireMillis), at) }

// AppendEnd ends a file whose bytes so far have the given checksum.
func AppendEnd(out []byte, checksum uint64) []byte {
	out = append(out, opEnd)
	return binary.LittleEndian.AppendUint64(out, Checksum(checksum, out[len(out)-1:]))
}

var writtenTypes = [...]byte{
	KindString: typeString, KindList: typeList, KindSet: typeSet, KindSortedSet: typeSortedSet,
	KindHash: typeHash, KindStream: typeStream2, KindBloom: typeModule,
}

// AppendKind starts a value. In a file the key follows, as a string. Then:
//
//	string      AppendString
//	list, set   AppendLength, then AppendString for each element
//	hash        AppendLength, then AppendString for each field and its value
//	sorted set  AppendLength, then AppendString and AppendScore for each member
//	stream      a StreamWriter
//	Bloom       AppendBloom
func AppendKind(out []byte, kind Kind) []byte { return append(out, writtenTypes[kind]) }

// AppendLength appends a length or another unsigned number.
func AppendLength(out []byte, n uint64) []byte {
	switch {
	case n < 1<<6:
		return append(out, byte(n))
	case n < 1<<14:
		return append(out, length14|byte(n>>8), byte(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(out, length32), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(out, length64), n)
}

// AppendString appends a string, uncompressed.
func AppendString(out, s []byte) []byte { return append(AppendLength(out, uint64(len(s))), s...) }

// AppendScore appends a sorted set's score.
func AppendScore(out []byte, score float64) []byte {
	return binary.LittleEndian.AppendUint64(out, math.Float64bits(score))
}

func appendMillis(out []byte, at int64) []byte {
	return binary.LittleEndian.AppendUint64(out, uint64(at))
}

// SealPayload turns out[start:] into a DUMP payload by appending the footer.
func SealPayload(out []byte, start int) []byte {
	out = binary.LittleEndian.AppendUint16(out, Version)
	return binary.LittleEndian.AppendUint64(out, Checksum(0, out[start:]))
}

// AppendFunctions appends the FUNCTION DUMP payload for the given libraries.
func AppendFunctions(out []byte, sources [][]byte) []byte {
	start := len(out)
	for _, source := range sources {
		out = AppendFunction(out, source)
	}
	return SealPayload(out, start)
}
