package resp

import (
	"bytes"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var replyCases = map[string]string{
	"+OK\r\n":                             "+OK",
	"-NOSPACE\r\n":                        "-NOSPACE",
	":-12\r\n":                            ":-12",
	"$-1\r\n":                             "nil",
	"*-1\r\n":                             "nil",
	"_\r\n":                               "nil",
	"$0\r\n\r\n":                          `""`,
	"$12\r\nhello\r\nworld\r\n":           `"hello\r\nworld"`,
	"$300\r\n" + long + "\r\n":            `"` + long + `"`,
	"*3\r\n:1\r\n*1\r\n:2\r\n*0\r\n":      "[:1 [:2] []]",
	"%1\r\n+a\r\n~2\r\n,1.5\r\n#t\r\n":    "%[+a ~[,1.5 #t]]",
	">2\r\n(123\r\n=7\r\ntxt:abc\r\n":     `>[(123 "abc"]`,
	"!5\r\nERR x\r\n":                     "-ERR x",
	"*1\r\n|1\r\n+ttl\r\n:3\r\n+v\r\n":    "[+v]",
	"*3\r\n$1\r\na\r\n$-1\r\n$1\r\nb\r\n": `["a" nil "b"]`,
}

func readFrames(source io.Reader) (frames []string) {
	for reader := NewReader(source); ; {
		frame, err := reader.ReadFrame()
		if err != nil {
			return append(frames, err.Error())
		}
		frames = append(frames, string(frame))
	}
}

func TestRepliesAtEverySplitPoint(t *testing.T) {
	for frame, want := range replyCases {
		if v, err := Decode([]byte(frame)); err != nil || v.String() != want {
			t.Errorf("%q decodes as %v, %v; want %s", frame, v, err, want)
		}
		twice := frame + frame
		for cut := range twice {
			got := readFrames(io.MultiReader(strings.NewReader(twice[:cut]), strings.NewReader(twice[cut:])))
			if !slices.Equal(got, []string{frame, frame, "EOF"}) {
				t.Fatalf("%q cut at %d: %q", twice, cut, got)
			}
		}
	}
}

func TestMalformedReplies(t *testing.T) {
	for _, frame := range []string{"?\r\n", "$-2\r\n", "$9223372036854775807\r\n", "*1000000\r\n", ":x\r\n", strings.Repeat("*1\r\n", 600) + ":1\r\n"} {
		if v, err := Decode([]byte(frame)); err == nil {
			t.Errorf("%.20q decodes as %v", frame, v)
		}
	}
}

func FuzzReplyScanner(f *testing.F) {
	for frame := range replyCases {
		f.Add([]byte(frame))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		whole, pieces := readFrames(bytes.NewReader(input)), readFrames(iotest.OneByteReader(bytes.NewReader(input)))
		if !slices.Equal(whole, pieces) {
			t.Fatalf("whole: %q; in pieces: %q", whole, pieces)
		}
		Payload(input)
		Elements(input)
		if _, rest, err := decode(input, 0); err == nil && len(input)-len(rest) != len(whole[0]) {
			t.Fatalf("decoded %d bytes, scanned %q", len(input)-len(rest), whole[0])
		}
	})
}

func TestNumbers(t *testing.T) {
	for text, valid := range map[string]bool{
		"0": true, "-1": true, "9223372036854775807": true, "-9223372036854775808": true,
		"": false, "-": false, "-0": false, "01": false, "+1": false, " 1": false, "9223372036854775808": false,
	} {
		if n, ok := ParseInt([]byte(text)); ok != valid || ok && string(Payload(AppendInt(nil, n))) != text {
			t.Errorf("ParseInt(%q) = %d, %v", text, n, ok)
		}
	}
	for f, want := range map[float64]string{
		3: "3", -0.1: "-0.1", 1e17: "100000000000000000", 1e20: "1e+20", 1.5e-9: "1.5e-9", 0.00001: "0.00001",
		1234.56789012: "1234.56789012", 12345.6789012: "1.23456789012e+4", math.Inf(-1): "-inf",
	} {
		if got := string(AppendFloat(nil, f)); got != want {
			t.Errorf("AppendFloat(%g) = %s, want %s", f, got, want)
		}
	}
}
