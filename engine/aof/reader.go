package aof

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/ringside-proxy/ringside/engine/rdb"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Each write to the log ends with a line "#CRC:1a2b3c4d\r\n": the CRC-32C of the
// bytes since the previous such line. Redis skips it as an annotation. A
// checksum of zero is not verified.
const (
	markPrefix = "#CRC:"
	markSize   = len(markPrefix) + 8 + 2

	readSize = 256 << 10
)

// limits admit any command that an engine can have run. Memory grows only as data arrives.
var limits = resp.Limits{Arguments: 1 << 28, Bytes: min(rdb.MaxStringSize, math.MaxInt/4)}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendMark(out []byte, checksum uint32) []byte {
	var raw [4]byte
	binary.BigEndian.PutUint32(raw[:], checksum)
	return append(hex.AppendEncode(append(out, markPrefix...), raw[:]), '\r', '\n')
}

func parseMark(line []byte) (checksum uint32, ok bool) {
	if len(line) != markSize || !bytes.HasPrefix(line, []byte(markPrefix)) || !bytes.HasSuffix(line, []byte("\r\n")) {
		return 0, false
	}
	var raw [4]byte
	_, err := hex.Decode(raw[:], line[len(markPrefix):markSize-2])
	return binary.BigEndian.Uint32(raw[:]), err == nil
}

// Reader splits a log, or a replication stream, into units that apply whole or
// not at all: one command, or everything from MULTI to EXEC.
type Reader struct {
	source     io.Reader
	parser     resp.RequestParser
	buffer     []byte
	start, end int   // of the current unit in buffer
	dropped    int64 // the offset of buffer[0]
	args       [][]byte
	grouped    bool // the unit is a transaction

	markedUpTo int64  // the offset after the last checksum line
	checksum   uint32 // of the bytes from there to buffer[summed]
	summed     int
}

// NewReader reads units from source, whose first byte is at the given offset.
func NewReader(source io.Reader, offset int64) *Reader {
	return &Reader{source: source, parser: resp.RequestParser{Limits: limits}, dropped: offset, markedUpTo: offset}
}

// Offset returns where the current unit starts, or after an error where the last sound one ended.
func (r *Reader) Offset() int64 { return r.dropped + int64(r.start) }

// Raw returns the current unit's bytes, which are valid until the next call of Next.
func (r *Reader) Raw() []byte { return r.buffer[r.start:r.end] }

// Next moves to the next unit. At the end it returns io.EOF, or
// io.ErrUnexpectedEOF if the last unit is unfinished.
func (r *Reader) Next() error {
	r.start, r.grouped = r.end, false
	for {
		rest := r.buffer[r.end:]
		var size int
		var err error
		switch {
		case len(rest) == 0:
		case rest[0] == '*':
			if r.args, size, err = r.parser.Parse(rest, r.args); size > 0 && len(r.args) == 0 {
				err = errors.New("an empty command")
			}
		case rest[0] == '#':
			size, err = r.readAnnotation(rest)
		default:
			err = fmt.Errorf("want a command, got %.20q", rest)
		}
		if err != nil {
			return fmt.Errorf("offset %d: %w", r.dropped+int64(r.end), err)
		}
		r.end += size
		switch {
		case size == 0:
			if err := r.fill(); err != nil {
				return err
			}
		case rest[0] == '#':
			if !r.grouped {
				r.start = r.end
			}
		case isWord(r.args[0], "multi") && !r.grouped:
			r.grouped = true
		case !r.grouped || isWord(r.args[0], "exec"):
			return nil
		}
	}
}

func isWord(arg []byte, word string) bool {
	return len(arg) == len(word) && bytes.EqualFold(arg, []byte(word))
}

// Each calls apply for each command of the unit other than MULTI and EXEC.
func (r *Reader) Each(apply func(args [][]byte) error) error {
	if !r.grouped {
		return apply(r.args)
	}
	for rest := r.Raw(); len(rest) > 0; {
		if rest[0] == '#' {
			_, rest, _ = bytes.Cut(rest, []byte("\n"))
			continue
		}
		var size int
		r.args, size, _ = r.parser.Parse(rest, r.args) // Next has checked it
		if first, last := len(rest) == len(r.Raw()), len(rest) == size; !first && !last {
			if err := apply(r.args); err != nil {
				return err
			}
		}
		rest = rest[size:]
	}
	return nil
}

// readAnnotation returns the length of the line that starts rest, or 0 if it is unfinished.
func (r *Reader) readAnnotation(rest []byte) (int, error) {
	line := rest[:bytes.IndexByte(rest, '\n')+1]
	if len(line) == 0 && len(rest) > resp.MaxLine {
		return 0, errors.New("an annotation without end")
	}
	want, isMark := parseMark(line)
	if !isMark {
		if bytes.HasPrefix(line, []byte(markPrefix)) {
			return 0, fmt.Errorf("a damaged checksum line %.40q", line)
		}
		return len(line), nil
	}
	if r.sumUpTo(r.end); want != 0 && want != r.checksum {
		return 0, fmt.Errorf("wrong checksum for the bytes from offset %d", r.markedUpTo)
	}
	r.checksum, r.summed = 0, r.end+len(line)
	r.markedUpTo = r.dropped + int64(r.summed)
	return len(line), nil
}

func (r *Reader) sumUpTo(end int) {
	if end > r.summed {
		r.checksum, r.summed = crc32.Update(r.checksum, castagnoli, r.buffer[r.summed:end]), end
	}
}

// fill reads more, keeping the current unit. The buffer grows only as data arrives.
func (r *Reader) fill() error {
	r.sumUpTo(r.start)
	if kept := r.buffer[r.start:]; r.start > 0 {
		if cap(r.buffer) > 4*readSize && len(kept) < readSize {
			r.buffer = nil
		}
		r.buffer = append(r.buffer[:0], kept...)
		r.dropped += int64(r.start)
		r.start, r.end, r.summed = 0, r.end-r.start, r.summed-r.start
	}
	held := len(r.buffer)
	if cap(r.buffer)-held < readSize/2 {
		r.buffer = slices.Grow(r.buffer, max(readSize, held))
	}
	n, err := io.ReadAtLeast(r.source, r.buffer[held:cap(r.buffer)], 1)
	r.buffer = r.buffer[:held+n]
	if errors.Is(err, io.EOF) && held > 0 {
		return io.ErrUnexpectedEOF
	}
	return err
}

// endsIntact reports whether the unfinished unit runs into a whole checksum line
// at the very end. Then no write was cut short: a length before it is damaged.
func (r *Reader) endsIntact() bool {
	rest := r.buffer[r.start:]
	_, ok := parseMark(rest[max(0, len(rest)-markSize):])
	return ok
}
