package printable

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestSpelling(t *testing.T) {
	for _, test := range []struct{ raw, text, cell string }{
		{"user:1 é-b", "user:1 é-b", "user:1 é-b"},
		{"\x00\x7f\xff\u009b", `\x00\x7f\xff\xc2\x9b`, `\x00\x7f\xff\xc2\x9b`},
		{`\x41`, `\\x41`, `\\x41`},
		{"=A1", "=A1", `\x3dA1`},
		{` "+1;@b`, ` "+1;@b`, ` "\x2b1;\x40b`},
		{"\t=1", `\x09=1`, `\x09=1`},
	} {
		if text := Text(test.raw); text != test.text || Cell(text) != test.cell {
			t.Errorf("%q is spelled %s, and in a cell %s", test.raw, text, Cell(text))
		}
	}
	if got := Parse(`App\Models\x4`); got != `App\Models\x4` {
		t.Errorf("lone backslashes give %q", got)
	}
}

func FuzzSpellingIsSafeAndLosesNothing(f *testing.F) {
	for _, seed := range []string{"", `\`, `\\x00`, "\ufffd\xef\xbf", "\u202e\x1b[0m", ",-;=", `\,=`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		text := Text(raw)
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%q is not printable", text)
		}
		if cell := Cell(text); Parse(text) != raw || Parse(cell) != raw || formula.MatchString(cell) {
			t.Fatalf("%q is spelled %s, and in a cell %s", raw, text, cell)
		}
	})
}
