package engine

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// parser reads a command's arguments in turn. It keeps the first error and yields zeros from then on, so that a
// handler checks once, before it acts.
type parser struct {
	rest    [][]byte
	err     error
	lowered [24]byte
}

func (p *parser) more() bool { return len(p.rest) > 0 && p.err == nil }

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// require fails with err unless the condition holds.
func (p *parser) require(condition bool, err failure) {
	if !condition {
		p.fail(err)
	}
}

// finish returns the first error, or a syntax error if arguments are left over.
func (p *parser) finish() error {
	p.require(len(p.rest) == 0, errSyntax)
	return p.err
}

func (p *parser) next() []byte {
	if !p.more() {
		p.fail(errSyntax)
		return nil
	}
	arg := p.rest[0]
	p.rest = p.rest[1:]
	return arg
}

// peek returns the next argument, which must exist, and leaves it unread.
func (p *parser) peek() []byte { return p.rest[0] }

// take returns the next n arguments.
func (p *parser) take(n int) [][]byte {
	if p.require(n <= len(p.rest), errSyntax); p.err != nil {
		return nil
	}
	taken := p.rest[:n]
	p.rest = p.rest[n:]
	return taken
}

// word returns the next argument in lower case, for a switch over keywords.
func (p *parser) word() []byte {
	word := p.lowered[:copy(p.lowered[:], p.next())]
	for i, c := range word {
		if 'A' <= c && c <= 'Z' {
			word[i] = c + 'a' - 'A'
		}
	}
	return word
}

// accept skips the next argument if it is this keyword.
func (p *parser) accept(keyword string) bool {
	found := p.more() && command.Is(p.rest[0], keyword)
	if found {
		p.next()
	}
	return found
}

// either reads one of two keywords, and reports whether it is the second.
func (p *parser) either(first, second string) bool {
	if p.accept(second) {
		return true
	}
	p.require(p.accept(first), errSyntax)
	return false
}

func (p *parser) int64() int64 { return p.int64Or(errNotInteger) }

func (p *parser) int64Or(err failure) int64 {
	n, ok := resp.ParseInt(p.next())
	if p.require(ok, err); !ok {
		return 0
	}
	return n
}

func (p *parser) int() int { return clampInt(p.int64()) }

// atLeast reads an integer, and fails with err if it is none or is too small.
func (p *parser) atLeast(least int64, err failure) int {
	n := p.int64Or(err)
	p.require(n >= least, err)
	return clampInt(n)
}

// between reads an integer from low to high.
func (p *parser) between(low, high int64) int {
	n := p.int64()
	if p.err == nil && (n < low || n > high) {
		p.fail(failuref("ERR value is out of range, value must between %d and %d", low, high))
	}
	return clampInt(n)
}

func (p *parser) float() float64 { return p.floatOr(errNotFloat) }

func (p *parser) floatOr(err failure) float64 {
	f, ok := parseFloat(p.next())
	p.require(ok, err)
	return f
}

// clampInt matters only where an int has 32 bits.
func clampInt(n int64) int { return int(max(min(n, math.MaxInt), math.MinInt)) }

// parseFloat reads a number as Redis does: what C's strtod takes whole and in range, except NaN.
func parseFloat(text []byte) (float64, bool) {
	if n, ok := resp.ParseInt(text); ok {
		return float64(n), true
	}
	hexadecimal := bytes.ContainsAny(text, "xX")
	spelled := string(text)
	if hexadecimal && !strings.ContainsAny(spelled, "pP") {
		spelled += "p0"
	}
	f, err := strconv.ParseFloat(spelled, 64)
	if f == 0 && !hexadecimal {
		if exponent := strings.IndexAny(spelled, "eE"); exponent >= 0 {
			spelled = spelled[:exponent]
		}
		if strings.ContainsAny(spelled, "123456789") {
			return 0, false // too small to hold
		}
	}
	return f, err == nil && !math.IsNaN(f) && bytes.IndexByte(text, '_') < 0
}

// parseLooseFloat is parseFloat where Redis also takes leading spaces, an empty text as 0, and any magnitude.
func parseLooseFloat(text []byte) (float64, bool) {
	if len(text) == 0 {
		return 0, true
	}
	if text[0] <= ' ' {
		text = bytes.TrimLeft(text, " \t\n\v\f\r")
	}
	f, ok := parseFloat(text)
	return f, ok || math.IsInf(f, 0)
}

// decimal spells an integer.
func decimal(n int64) []byte { return strconv.AppendInt(make([]byte, 0, 20), n, 10) }

// cloneArgs copies a command into one allocation and its index.
func cloneArgs(args [][]byte) [][]byte {
	data, clones := make([]byte, 0, sizeOfArgs(args)), make([][]byte, len(args))
	for i, arg := range args {
		data = append(data, arg...)
		clones[i] = data[len(data)-len(arg) : len(data) : len(data)]
	}
	return clones
}

func sizeOfArgs(args [][]byte) (size int) {
	for _, arg := range args {
		size += len(arg)
	}
	return size
}

func arityError(args [][]byte) error { return failure(command.Lookup(args).ArityError()) }

// subcommandError is the reply to a subcommand whose arguments make no sense.
func subcommandError(args [][]byte) error {
	return failuref("ERR unknown subcommand or wrong number of arguments for '%.128s'. Try %s HELP.", args[1], bytes.ToUpper(args[0]))
}

// clampRange turns two inclusive indexes, which count from the end if negative, into a half-open range.
func clampRange(first, last, length int) (start, end int) {
	if first < 0 {
		first = max(first+length, 0)
	}
	if last < 0 {
		last += length
	}
	if first > last || first >= length {
		return 0, 0
	}
	return first, min(last, length-1) + 1
}
