package rdb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"strconv"
)

// RecordType tells the records of a file apart.
type RecordType uint8

// The records that Reader.Next returns.
const (
	RecordKey      RecordType = iota // Key, Kind and the fields after it are set; the value is read next
	RecordAux                        // Key and Text are a name and a value
	RecordFunction                   // Text is a library's source
	RecordResize                     // Keys is the size that database DB claims
)

// Record is one item of a file. Its slices are valid until the next call of Next.
type Record struct {
	Type      RecordType
	DB        int
	Keys      uint64
	Text      []byte
	Key       []byte
	Kind      Kind
	Expires   bool
	ExpireAt  int64 // Unix milliseconds
	Idle      int64 // seconds, or -1
	Frequency int   // LFU counter, or -1
}

// Reader decodes a file or a DUMP payload. After a key, call the Read method
// of its Kind. Every error is an *Error and is final.
type Reader struct {
	input
	version   int // 0 until the header is read
	valueType byte
	record    Record
	keyCopy   []byte
	fieldCopy []byte
	digits    [2][20]byte
	cursor    cursor
}

// NewReader reads a file from source. It may read past the file's end; see Buffered.
func NewReader(source io.Reader) *Reader {
	return &Reader{source: source, keyCopy: make([]byte, 0, 64)}
}

// IsSnapshot reports whether data, five bytes or more, starts like a file.
func IsSnapshot(data []byte) bool {
	return bytes.HasPrefix(data, []byte("REDIS")) || bytes.HasPrefix(data, []byte("VALKE"))
}

// Fail ends reading with the caller's own error, and returns it with its position.
func (r *Reader) Fail(err error) error {
	r.fail(err)
	return r.err
}

func (r *Reader) readHeader() {
	header := r.fixed(9)
	digits, found := bytes.CutPrefix(header, []byte("REDIS"))
	if !found {
		digits, found = bytes.CutPrefix(header, []byte("VALKEY"))
	}
	version, err := strconv.Atoi(string(digits))
	switch {
	case !found || err != nil || version < 1:
		r.failf("not an RDB file: it starts with %q", header)
	case version > lastVersion:
		r.fail(unsupported("RDB version " + strconv.Itoa(version)))
	}
	r.version = version
}

// Next returns the next record, or io.EOF once the checksum has been verified.
func (r *Reader) Next() (*Record, error) {
	if r.version == 0 {
		r.readHeader()
	}
	r.key = nil
	record := &r.record
	record.Expires, record.Idle, record.Frequency = false, -1, -1
	for r.err == nil {
		switch op := r.byte(); op {
		case opSelect:
			record.DB = int(min(r.length(), math.MaxInt32))
		case opExpireMillis:
			record.Expires, record.ExpireAt = true, r.millis()
		case opExpireSeconds:
			record.Expires, record.ExpireAt = true, signed(r.fixed(4))*1000
		case opIdle:
			record.Idle = int64(min(r.length(), math.MaxInt32))
		case opFrequency:
			record.Frequency = int(r.byte())
		case opSlotInfo: // only a sizing hint
			_, _, _ = r.length(), r.length(), r.length()
		case opResize:
			record.Type, record.Keys = RecordResize, r.length()
			r.length()
			return record, r.err
		case opAux:
			r.keyCopy = append(r.keyCopy[:0], r.string()...)
			record.Type, record.Key, record.Text = RecordAux, r.keyCopy, r.string()
			return record, r.err
		case opFunction:
			record.Type, record.Text = RecordFunction, r.string()
			return record, r.err
		case opFunctionDraft:
			r.fail(unsupported("a function library from a Redis 7.0 release candidate"))
		case opModuleAux:
			r.fail(unsupported("data of module " + moduleName(r.length())))
		case opKeyMetadata:
			r.fail(unsupported("module metadata on a key, or a slot import in progress"))
		case opEnd:
			return nil, r.readEnd()
		default:
			r.keyCopy = append(r.keyCopy[:0], r.string()...)
			if r.err == nil {
				r.key = r.keyCopy
			}
			record.Type, record.Key, record.Kind = RecordKey, r.keyCopy, r.startValue(op)
			return record, r.err
		}
	}
	return nil, r.err
}

func (r *Reader) readEnd() error {
	if r.version >= firstVersionWithChecksum {
		computed := Checksum(r.checksum, r.buffer[:r.position])
		// Zero is what a server with rdbchecksum off writes.
		if stored := binary.LittleEndian.Uint64(r.fixed(8)); stored != 0 && stored != computed {
			r.fail(ErrChecksum)
		}
	}
	if r.err != nil {
		return r.err
	}
	return io.EOF
}

func (r *Reader) startValue(valueType byte) Kind {
	r.valueType = valueType
	valkey := r.version >= firstValkeyVersion
	if valueType == typeValkeyHashExpiry && valkey {
		return KindHash
	}
	if valueType <= typeStream3 || !valkey {
		switch valueType {
		case typeString:
			return KindString
		case typeList, typeListZiplist, typeListZiplists, typeListListpacks:
			return KindList
		case typeSet, typeSetIntset, typeSetListpack:
			return KindSet
		case typeSortedSetText, typeSortedSet, typeSortedSetZiplist, typeSortedSetListpack:
			return KindSortedSet
		case typeHash, typeHashZipmap, typeHashZiplist, typeHashListpack, typeHashExpiry, typeHashListpackTTL:
			return KindHash
		case typeStream1, typeStream2, typeStream3, typeStream4, typeStream5:
			return KindStream
		case typeModule:
			return r.startModuleValue()
		case typeArray:
			r.fail(unsupported("an array"))
		}
	}
	r.fail(unsupported("value type " + strconv.Itoa(int(valueType))))
	return 0
}

// ReadString reads a string value, which is valid until the next read.
func (r *Reader) ReadString() ([]byte, error) {
	value := r.string()
	return value, r.err
}

const payloadFooterSize = 10

// ErrPayload marks a DUMP payload that is cut short, altered or from the future.
var ErrPayload = errors.New("payload version or checksum are wrong")

func openPayload(payload []byte) (*Reader, error) {
	body := len(payload) - payloadFooterSize
	if body < 0 {
		return nil, ErrPayload
	}
	version := int(binary.LittleEndian.Uint16(payload[body:]))
	if version > lastVersion || binary.LittleEndian.Uint64(payload[body+2:]) != Checksum(0, payload[:body+2]) {
		return nil, ErrPayload
	}
	return &Reader{buffer: payload[:body], version: version}, nil
}

// OpenPayload checks a DUMP payload and returns a Reader placed at its value.
func OpenPayload(payload []byte) (*Reader, Kind, error) {
	r, err := openPayload(payload)
	if err != nil {
		return nil, 0, err
	}
	kind := r.startValue(r.byte())
	return r, kind, r.err
}

// ParseFunctions returns the library sources in a FUNCTION DUMP payload.
func ParseFunctions(payload []byte) ([][]byte, error) {
	r, err := openPayload(payload)
	if err != nil {
		return nil, err
	}
	var sources [][]byte
	for r.err == nil && len(r.Buffered()) > 0 {
		if r.byte() != opFunction {
			return nil, errors.New("given type is not a function")
		}
		sources = append(sources, bytes.Clone(r.string()))
	}
	return sources, r.err
}
