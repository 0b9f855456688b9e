package resp

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// parseAll feeds input to one parser in pieces that end at each of cuts.
func parseAll(input []byte, cuts ...int) (commands []string, err error) {
	parser := RequestParser{Limits: Limits{Arguments: 1000, Bytes: 1 << 20}}
	start := 0
	for _, end := range append(cuts, len(input)) {
		for {
			args, n, err := parser.Parse(slices.Clone(input[start:end]), nil)
			if err != nil {
				return commands, err
			}
			if n == 0 {
				break
			}
			start += n
			commands = append(commands, fmt.Sprintf("%q", args))
		}
	}
	return commands, nil
}

func everyByte(input []byte) []int {
	cuts := make([]int, len(input))
	for i := range cuts {
		cuts[i] = i
	}
	return cuts
}

var long = strings.Repeat("v", 300)

var requestCases = []struct{ input, want, fault string }{
	{input: "*2\r\n$3\r\nGET\r\n$0\r\n\r\n*1\r\n$4\r\nPING\r\n", want: `["GET" ""] ["PING"]`},
	{input: "*2\r\n$11\r\nhello\r\nworl\r\n$300\r\n" + long + "\r\n", want: `["hello\r\nworl" "` + long + `"]`},
	{input: "*0\r\n*-1\r\n\r\nPING\n", want: `[] [] [] ["PING"]`},
	{input: "set\t\"a b\\x41\\n\\q\" 'it\\'s \\n' x\"y\"\r\n", want: `["set" "a bA\nq" "it's \\n" "xy"]`},
	{input: "set \"a\r\n", fault: "unbalanced quotes in request"},
	{input: "set \"a\"b\r\n", fault: "unbalanced quotes in request"},
	{input: "*1\r\n$9223372036854775807\r\n", fault: "invalid bulk length"},
	{input: "*1\r\n$-2\r\n", fault: "invalid bulk length"},
	{input: "*1\r\n$03\r\nGET\r\n", fault: "invalid bulk length"},
	{input: "*1\r\n$" + long, fault: "invalid bulk length"},
	{input: "*1001\r\n", fault: "invalid multibulk length"},
	{input: "*x\r\n", fault: "invalid multibulk length"},
	{input: "*1\r\n:1\r\n", fault: "expected '$', got ':'"},
	{input: "*1\r\n$1\r\nab\r\n", fault: "expected CRLF after a bulk string"},
}

func TestRequestsAtEverySplitPoint(t *testing.T) {
	for _, c := range requestCases {
		input := []byte(c.input)
		splits := [][]int{everyByte(input)}
		for cut := range input {
			splits = append(splits, []int{cut})
		}
		for _, cuts := range splits {
			commands, err := parseAll(input, cuts...)
			fault, _ := err.(ProtocolError) //nolint:errorlint // never wrapped
			if got := strings.Join(commands, " "); got != c.want || string(fault) != c.fault {
				t.Fatalf("%q cut at %v: got %s, %v; want %s, %s", c.input, cuts, got, err, c.want, c.fault)
			}
		}
	}
}

func TestUnfinishedRequestsAreBounded(t *testing.T) {
	argument := "$1048576\r\n" + strings.Repeat("x", 1<<20) + "\r\n"
	for input, want := range map[string]string{
		strings.Repeat("x", MaxLine):         "too big inline request",
		"*9\r\n" + argument + "$1048576\r\n": "request too big",
	} {
		if _, err := parseAll([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestParseAllocatesNothing(t *testing.T) {
	parser, args := RequestParser{Limits: DefaultLimits}, make([][]byte, 0, 3)
	input := AppendStrings(nil, "SET", "key", long)
	if n := testing.AllocsPerRun(100, func() { args, _, _ = parser.Parse(input, args) }); n != 0 || len(args) != 3 {
		t.Errorf("%v allocations, %d arguments", n, len(args))
	}
}

func FuzzRequestParser(f *testing.F) {
	for _, c := range requestCases {
		f.Add([]byte(c.input))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		whole, wholeErr := parseAll(input)
		pieces, piecesErr := parseAll(input, everyByte(input)...)
		if !slices.Equal(whole, pieces) || fmt.Sprint(wholeErr) != fmt.Sprint(piecesErr) {
			t.Fatalf("whole: %v, %v; in pieces: %v, %v", whole, wholeErr, pieces, piecesErr)
		}
	})
}
