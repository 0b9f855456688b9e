package aof

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const sample = "#TS:1\r\n*2\r\n$4\r\nINCR\r\n$1\r\na\r\n*1\r\n$5\r\nmulti\r\n*1\r\n$1\r\nx\r\n#note\r\n*1\r\n$1\r\ny\r\n*1\r\n$4\r\nEXEC\r\n#CRC:00000000\r\n"

// units lists what a Reader makes of its source, and how that ends.
func units(source io.Reader) (listed []string) {
	r := NewReader(source, 0)
	for {
		if err := r.Next(); err != nil {
			return append(listed, fmt.Sprint(r.Offset(), " ", err))
		}
		var unit string
		_ = r.Each(func(args [][]byte) error { unit += fmt.Sprintf("%s", args); return nil })
		listed = append(listed, unit)
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string][]string{
		sample:              {"[INCR a]", "[x][y]", "101 EOF"},
		sample[:80]:         {"[INCR a]", "28 unexpected EOF"},
		"#CRC:00000001\r\n": {"0 offset 0: wrong checksum for the bytes from offset 0"},
		"PING\r\n":          {`0 offset 0: want a command, got "PING\r\n"`},
	} {
		if got := units(strings.NewReader(text)); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(sample)
	f.Add("*1\r\n$2000000000\r\nx")
	f.Fuzz(func(t *testing.T, text string) {
		whole, pieces := units(strings.NewReader(text)), units(iotest.OneByteReader(strings.NewReader(text)))
		if !slices.Equal(whole[:len(whole)-1], pieces[:len(pieces)-1]) {
			t.Fatalf("whole: %q, in pieces: %q", whole, pieces)
		}
	})
}

func FuzzManifest(f *testing.F) {
	f.Add("\ufefffile a.1.base.rdb seq 1 type b\r\n\r\n# note\nFILE old seq 1 type h\nfile \"a.2.incr.aof\" seq 2 type I\n")
	f.Add("file ../outside seq 1 type i\n")
	f.Fuzz(func(t *testing.T, text string) {
		m, err := parseManifest([]byte(text))
		if err != nil {
			return
		}
		for _, p := range m {
			if p.name == "" || p.name == ".." || strings.Contains(p.name, "/") {
				t.Fatalf("accepted the name %q", p.name)
			}
		}
		if again, err := parseManifest(m.encode()); err != nil || !slices.Equal(again, m) {
			t.Fatalf("%v was read back as %v, %v", m, again, err)
		}
	})
}
