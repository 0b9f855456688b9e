package engine

import (
	"bytes"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// INCRBYFLOAT and HINCRBYFLOAT compute in the 80-bit long double of x86, as Redis does there. With a float64,
// 0.1 + 0.2 would not come out as 0.3.
const (
	longDoubleBits        = 64
	longDoubleMaxExponent = 16384
	longDoubleMinExponent = -16444
	longDoubleMaxText     = 5 << 10
	longDoubleDecimals    = 17
)

// longDoubles is working memory for one addition, kept so that the next allocates none.
type longDoubles struct{ current, amount, sum big.Float }

// parseLongDouble sets f and returns it, or returns nil if text is not a number in range.
func parseLongDouble(f *big.Float, text []byte) *big.Float {
	f.SetPrec(longDoubleBits)
	if n, ok := resp.ParseInt(text); ok {
		return f.SetInt64(n)
	}
	if setDecimal(f, text) {
		return f
	}
	if len(text) >= longDoubleMaxText {
		return nil
	}
	base := 10
	if slices.ContainsFunc(text, func(c byte) bool { return c > '9' }) {
		if short, ok := parseFloat(text); ok && math.IsInf(short, 0) {
			return f.SetInf(short < 0)
		} else if bytes.ContainsAny(text, "xX") && bytes.IndexByte(text, '_') < 0 {
			base = 0
		} else if bytes.ContainsAny(text, "pP") {
			return nil
		}
	}
	if _, _, err := f.Parse(string(text), base); err != nil || !inLongDoubleRange(f) {
		return nil
	}
	return f
}

// setDecimal is f.Parse, many times faster, for a number such as -12.5 whose digits fit in 127 bits. It reports whether
// text was one.
func setDecimal(f *big.Float, text []byte) bool {
	const maxDigits, maxDecimals = 38, 27
	text, negative := bytes.CutPrefix(text, []byte("-"))
	point := bytes.IndexByte(text, '.')
	decimals := len(text) - 1 - point
	if point < 1 || len(text) > maxDigits+1 || decimals > maxDecimals {
		return false
	}
	// The number is high:low / divisor / 2^decimals.
	high, low, divisor := uint64(0), uint64(0), uint64(1)
	for i, c := range text {
		if i == point {
			continue
		} else if c-'0' > 9 {
			return false
		} else if i > point {
			divisor *= 5
		}
		carry, product := bits.Mul64(low, 10)
		sum, overflow := bits.Add64(product, uint64(c-'0'), 0)
		high, low = 10*high+carry+overflow, sum
	}
	exponent := -decimals
	if high == 0 {
		high, low, exponent = low, 0, exponent-64
	}
	// Both are shifted so that the quotient has exactly 64 bits.
	shift, divisorShift := bits.LeadingZeros64(high), bits.LeadingZeros64(divisor)
	high, low, divisor = high<<shift|low>>(64-shift), low<<shift, divisor<<divisorShift
	if high >= divisor {
		high, low, shift = high>>1, low>>1|high<<63, shift-1
	}
	quotient, rest := bits.Div64(high, low, divisor)
	if rest > divisor-rest || rest == divisor-rest && quotient&1 == 1 {
		if quotient++; quotient == 0 {
			return false
		}
	}
	if f.SetMantExp(f.SetUint64(quotient), exponent-shift+divisorShift); negative {
		f.Neg(f)
	}
	return true
}

func inLongDoubleRange(f *big.Float) bool {
	exponent := f.MantExp(nil)
	return !f.IsInf() && exponent <= longDoubleMaxExponent && exponent >= longDoubleMinExponent
}

// add returns the sum of current and amount as Redis stores it.
func (d *longDoubles) add() ([]byte, error) {
	if d.current.IsInf() || d.amount.IsInf() || !inLongDoubleRange(d.sum.Add(&d.current, &d.amount)) {
		return nil, failure("ERR increment would produce NaN or Infinity")
	}
	if n, accuracy := d.sum.Int64(); accuracy == big.Exact {
		return decimal(n), nil
	}
	return trimDecimals(appendDecimals(make([]byte, 0, 40), &d.sum)), nil
}

// appendDecimals is f.Append(out, 'f', 17), many times faster where the fraction fits in 128 bits.
func appendDecimals(out []byte, f *big.Float) []byte {
	const scale = 1e17
	var magnitude big.Float
	fractionBits := longDoubleBits - f.MantExp(&magnitude)
	if fractionBits < 1 || fractionBits > 127 {
		return f.Append(out, 'f', longDoubleDecimals)
	}
	mantissa, _ := magnitude.SetMantExp(magnitude.Abs(&magnitude), longDoubleBits).Uint64()
	whole := mantissa >> fractionBits
	high, low := bits.Mul64(mantissa-whole<<fractionBits, scale)
	// The product splits at fractionBits into the decimals and what is rounded off, whose first bit is worth a half.
	var decimals, rest uint64
	if fractionBits < 64 {
		decimals, rest = high<<(64-fractionBits)|low>>fractionBits, low<<(64-fractionBits)
	} else {
		decimals, rest = high>>(fractionBits-64), high<<(128-fractionBits)|low>>(fractionBits-64)|min(low<<(128-fractionBits), 1)
	}
	if rest > 1<<63 || rest == 1<<63 && decimals&1 == 1 {
		decimals++
	}
	if f.Signbit() {
		out = append(out, '-')
	}
	out = strconv.AppendUint(out, whole+decimals/scale, 10)
	point := len(out)
	out = strconv.AppendUint(out, scale+decimals%scale, 10) // the leading 1 keeps the zeros after it
	out[point] = '.'
	return out
}

// trimDecimals drops the zeros that end a number with a decimal point.
func trimDecimals(text []byte) []byte {
	text = bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
	if string(text) == "-0" {
		return text[1:]
	}
	return text
}
