// Package glob matches Redis's patterns, as used by KEYS, SCAN and PSUBSCRIBE.
package glob

// Match reports whether text matches pattern, byte by byte. In a pattern * is any run of bytes, ? is one byte,
// [a-z] and [^a-z] are classes, and a backslash quotes the next byte. Every pattern is valid: as in Redis, an
// unclosed class ends with the pattern. The time taken is at most the product of the two lengths.
func Match(pattern, text []byte) bool {
	// Only the latest star is ever retried: whatever an earlier one could swallow, it can too.
	afterStar, swallowed := -1, 0
	p, t := 0, 0
	for t < len(text) {
		if p < len(pattern) {
			if pattern[p] == '*' {
				if p++; p == len(pattern) {
					return true
				}
				afterStar, swallowed = p, t
				continue
			}
			if width, ok := matchByte(pattern[p:], text[t]); ok {
				p, t = p+width, t+1
				continue
			}
		}
		if afterStar < 0 {
			return false
		}
		swallowed++
		p, t = afterStar, swallowed
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// matchByte matches b against the first element of pattern, and returns that element's length.
func matchByte(pattern []byte, b byte) (width int, ok bool) {
	switch {
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '[':
		return matchClass(pattern, b)
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == b
	}
	return 1, pattern[0] == b
}

func matchClass(pattern []byte, b byte) (width int, ok bool) {
	i := 1
	negated := i < len(pattern) && pattern[i] == '^'
	if negated {
		i++
	}
	for ; i < len(pattern); i++ {
		switch rest := pattern[i:]; {
		case rest[0] == '\\' && len(rest) > 1:
			ok = ok || rest[1] == b
			i++
		case rest[0] == ']':
			return i + 1, ok != negated
		case len(rest) > 2 && rest[1] == '-':
			ok = ok || min(rest[0], rest[2]) <= b && b <= max(rest[0], rest[2])
			i += 2
		default:
			ok = ok || rest[0] == b
		}
	}
	return i, ok != negated
}
