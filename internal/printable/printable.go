// Package printable spells any bytes as text that is safe to show, and reads that spelling back.
package printable

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text keeps printable characters, doubles a backslash, and writes every other byte as \xHH, as redis-cli reads it.
// Controls, invalid UTF-8 and the characters that reorder text are among the others.
func Text(raw string) string {
	var text strings.Builder
	for len(raw) > 0 {
		r, size := utf8.DecodeRuneInString(raw)
		switch {
		case r == '\\':
			text.WriteString(`\\`)
		case r != utf8.RuneError && unicode.IsPrint(r):
			text.WriteRune(r)
		default:
			for i := range size {
				fmt.Fprintf(&text, `\x%02x`, raw[i])
			}
		}
		raw = raw[size:]
	}
	return text.String()
}

var escape = regexp.MustCompile(`\\(\\|x[0-9a-fA-F]{2})`)

// Parse undoes Text and Cell. A backslash that starts no escape stands for itself.
func Parse(text string) string {
	return escape.ReplaceAllStringFunc(text, func(match string) string {
		if raw, err := hex.DecodeString(match[2:]); err == nil && len(raw) == 1 {
			return string(raw)
		}
		return `\`
	})
}

// formula also looks behind separators, since a spreadsheet splits a line at the one of its own locale.
var formula = regexp.MustCompile(`(^|[,;])[ "]*[-=+@]`)

// Cell takes the result of Text, and escapes each character at which a spreadsheet could start a formula.
func Cell(text string) string {
	return formula.ReplaceAllStringFunc(text, func(match string) string {
		last := len(match) - 1
		return fmt.Sprintf(`%s\x%02x`, match[:last], match[last])
	})
}
