package resp

import (
	"bytes"
	"math"
	"strconv"
)

// ParseInt reads a 64-bit integer as Redis does: no plus sign, space or leading zero.
func ParseInt(text []byte) (int64, bool) {
	digits := text
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		digits = text[1:]
	}
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var n uint64
	for _, c := range digits {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= 1<<63
	}
	return int64(n), n <= math.MaxInt64
}

// AppendFloat appends f as Redis 7.2 spells a score: the shortest digits that read back as f, with an
// exponent only where plain notation would be long.
func AppendFloat(out []byte, f float64) []byte {
	switch {
	case math.IsNaN(f):
		return append(out, "nan"...)
	case math.IsInf(f, 1):
		return append(out, "inf"...)
	case math.IsInf(f, -1):
		return append(out, "-inf"...)
	case f == 0 && math.Signbit(f):
		return append(out, "-0"...)
	case f == math.Trunc(f) && math.Abs(f) <= math.MaxInt64/2:
		return strconv.AppendInt(out, int64(f), 10)
	}
	var scratch [32]byte
	scientific := strconv.AppendFloat(scratch[:0], math.Abs(f), 'e', -1, 64)
	mantissa, power, _ := bytes.Cut(scientific, []byte("e"))
	exponent, _ := strconv.Atoi(string(power))
	digits := max(len(mantissa)-1, 1)
	lastDigitPower := exponent - digits + 1
	magnitude := max(exponent, -exponent)
	if lastDigitPower >= 0 && magnitude < digits+7 || lastDigitPower < 0 && (lastDigitPower > -7 || magnitude < 4) {
		return strconv.AppendFloat(out, f, 'f', -1, 64)
	}
	if f < 0 {
		out = append(out, '-')
	}
	return strconv.AppendInt(append(append(out, mantissa...), 'e', power[0]), int64(magnitude), 10)
}
