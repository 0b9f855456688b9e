package resp

import "encoding/hex"

// SplitWords appends the words of line to words, by the rules of Redis's inline commands: double quotes
// allow backslash escapes, single quotes allow only \', and a closing quote must end its word.
// It reports false for unbalanced quotes.
func SplitWords(words [][]byte, line []byte) ([][]byte, bool) {
	text := make([]byte, 0, len(line))
	for len(line) > 0 {
		if isSpace(line[0]) {
			line = line[1:]
			continue
		}
		start := len(text)
		for len(line) > 0 && !isSpace(line[0]) {
			if line[0] != '"' && line[0] != '\'' {
				text, line = append(text, line[0]), line[1:]
				continue
			}
			var closed bool
			if text, line, closed = unquote(text, line[1:], line[0]); !closed || len(line) > 0 && !isSpace(line[0]) {
				return words, false
			}
		}
		words = append(words, text[start:len(text):len(text)])
	}
	return words, true
}

func isSpace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }

var escapes = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', 'a': '\a'}

// unquote moves line's bytes to text up to the closing quote, and returns what follows that.
func unquote(text, line []byte, quote byte) (_, rest []byte, closed bool) {
	for len(line) > 0 {
		c, width := line[0], 1
		switch {
		case c == quote:
			return text, line[1:], true
		case c != '\\' || len(line) == 1:
		case quote == '\'':
			if line[1] == '\'' {
				c, width = '\'', 2
			}
		default:
			c, width = unescape(line)
		}
		text, line = append(text, c), line[width:]
	}
	return text, nil, false
}

func unescape(sequence []byte) (c byte, width int) {
	if len(sequence) >= 4 && sequence[1] == 'x' {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], sequence[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if c, ok := escapes[sequence[1]]; ok {
		return c, 2
	}
	return sequence[1], 2
}
