package difftest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// farFuture is a Unix time in 2100. Absolute expiries lie after it, and relative ones before.
const farFuture = 4102444800

// Generator makes random commands of every type, the same ones for the same seed. No key expires within a run
// unless at once, and nothing blocks for more than a millisecond.
type Generator struct {
	random    *rand.Rand
	prefix    string
	templates map[string][][]string // by family
	names     []string
	family    string
	streamMs  int
	recent    bool
}

// NewGenerator returns a generator whose keys start with prefix. With recent it also uses what Redis 7.2 added.
func NewGenerator(seed uint64, prefix string, recent bool) *Generator {
	g := &Generator{random: rand.New(rand.NewPCG(seed, 0)), prefix: prefix, recent: recent, templates: map[string][][]string{}}
	spacer := strings.NewReplacer("[", " [ ", "]", " ] ", "(", " ( ", ")", " ) ", "{", " { ", "}", " } ", "|", " | ")
	for _, f := range append(families[:len(families):len(families)], family{"", anyType}) {
		for line := range strings.Lines(strings.TrimSpace(f.templates)) {
			if line, isRecent := strings.CutPrefix(line, "7.2 "); recent || !isRecent {
				g.templates[f.name] = append(g.templates[f.name], strings.Fields(spacer.Replace(line)))
				g.names = append(g.names, f.name)
			}
		}
	}
	g.names = slices.DeleteFunc(g.names, func(name string) bool { return name == "" })
	return g
}

func pick[T any](g *Generator, choices ...T) T { return choices[g.random.IntN(len(choices))] }

// Next returns a command. Some are for a key of another type, and some are malformed.
func (g *Generator) Next() []string {
	g.family = pick(g, g.names...)
	templates := g.templates[g.family]
	if g.random.IntN(12) == 0 {
		templates = g.templates[""]
	}
	args := g.expand(nil, pick(g, templates...))
	if g.random.IntN(40) == 0 {
		args = append(args, pick(g, "junk", "-", ""))
	}
	if g.random.IntN(2) == 0 {
		args[0] = strings.ToUpper(args[0])
	}
	return args
}

// Scramble runs commands and ignores their replies, to make data for a test of files or replication.
// Unless the generator is recent, it leaves out what Redis does not pass on: the redelivery of pending entries.
func (g *Generator) Scramble(conn Conn, steps int) {
	for range steps {
		if args := g.Next(); g.recent || !strings.EqualFold(args[0], "xreadgroup") || args[len(args)-1] == ">" {
			conn.Do(args...)
		}
	}
}

func (g *Generator) expand(args, tokens []string) []string {
	for i := 0; i < len(tokens); i++ {
		switch token := tokens[i]; {
		case strings.Contains("([{", token):
			var choices [][]string
			choices, i = splitGroup(tokens, i)
			for range map[string]int{"(": 1, "[": g.random.IntN(2), "{": 1 + g.random.IntN(4)}[token] {
				args = g.expand(args, pick(g, choices...))
			}
		case len(token) > 1 && token[0] == '$':
			args = append(args, g.words(token[1:])...)
		case token == "set0":
			args = append(args, g.prefix+token)
		default:
			args = append(args, token)
		}
	}
	return args
}

// splitGroup returns the choices in the brackets that open at a position, and where they close.
func splitGroup(tokens []string, open int) (choices [][]string, end int) {
	start, depth := open+1, 0
	for end = open; ; end++ {
		switch token := tokens[end]; {
		case strings.Contains("([{", token):
			depth++
		case token == "|" && depth == 1:
			choices, start = append(choices, tokens[start:end]), end+1
		case strings.Contains(")]}", token):
			if depth--; depth == 0 {
				return append(choices, tokens[start:end]), end
			}
		}
	}
}

func (g *Generator) between(low, high int) string {
	return strconv.Itoa(low + g.random.IntN(high-low+1))
}

func (g *Generator) words(name string) (words []string) {
	switch name {
	case "keys":
		words = g.expand(nil, []string{"{", "$key", "}"})
		return append([]string{strconv.Itoa(len(words))}, words...)
	case "many", "manypairs": // enough to leave the compact encodings
		for range 2 * g.random.IntN(pick(g, 10, 10, 150)+1) {
			words = append(words, g.between(0, 2000))
		}
		return append(words, "1", g.word("element"))
	case "point":
		return []string{fmt.Sprintf("%.5f", 10+4*g.random.Float64()), fmt.Sprintf("%.5f", 58+4*g.random.Float64())}
	}
	return []string{g.word(name)}
}

func (g *Generator) word(name string) string {
	switch name {
	case "key":
		// Redis leaves undefined what the other families' commands do to each other's values of the same type.
		if shares := !slices.Contains([]string{"lex", "geo", "hll"}, g.family); shares && g.random.IntN(25) == 0 {
			return g.prefix + "mixed" + g.between(0, 1)
		}
		return g.prefix + g.family + g.between(0, 3)
	case "element":
		return pick(g, g.between(0, 9), g.between(-9, 9), "m"+g.between(0, 9), "m"+g.between(0, 9), pick(g, "", "Z", "m", "1.5", strings.Repeat("long", 20)))
	case "value":
		return pick(g, g.word("element"), g.word("int"), "a1 b22-C", "\r\n\xff\x01\"/", strings.Repeat("xy"+g.between(0, 9), g.random.IntN(pick(g, 30, 30, 30, 2000))))
	case "int":
		return pick(g, g.word("small"), g.word("small"), g.word("small"), pick(g, "9223372036854775807", "-9223372036854775808", "4294967296", "007", "1e3"))
	case "small":
		return pick(g, g.between(-9, 9), g.between(-300, 300), g.between(-70000, 70000))
	case "decimal":
		return pick(g, g.between(-9, 9), g.between(-99, 99)+"."+g.between(0, 999), "1e2", "0.1", "nan")
	case "score":
		return pick(g, g.between(-5, 5), g.between(-5, 5), g.between(1, 20)+pick(g, ".5", ".25"), pick(g, "inf", "-inf", "1e3"))
	case "bound":
		return pick(g, "-inf", "+inf", g.word("score"), g.word("score"), "("+g.word("score"))
	case "lex":
		return pick(g, "-", "+", "["+g.word("element"), "("+g.word("element"))
	case "index":
		return pick(g, g.between(-4, 4), g.between(-4, 4), g.between(-40, 40), "0", "-1")
	case "count":
		return g.between(0, 5)
	case "offset":
		return pick(g, g.between(0, 20), g.between(0, 300))
	case "bitoffset":
		return pick(g, g.between(0, 100), "#"+g.between(0, 4))
	case "field":
		return pick(g, "u"+g.between(1, 63), "i"+g.between(1, 63), "u8", "i8", "i5")
	case "ttl":
		return g.between(5000, 9000)
	case "future":
		return g.between(farFuture, farFuture+5)
	case "futurems":
		return g.word("future") + g.between(100, 999)
	case "pattern":
		return pick(g, "*", "m*", "?", "[0-4]*", "*[^1]")
	case "distance":
		return g.between(1, 300)
	case "newid":
		g.streamMs += g.random.IntN(2)
		return strconv.Itoa(g.streamMs) + pick(g, "-*", "-*", "-0", "")
	case "id":
		return g.between(max(g.streamMs-25, 0), g.streamMs+1) + pick(g, "", "", "-0", "-1")
	case "idbound":
		return pick(g, "-", "+", g.word("id"), "("+g.word("id"))
	case "group":
		return "g" + g.between(0, 1)
	case "consumer":
		return "c" + g.between(0, 2)
	case "script":
		return pick(g, scripts...)
	}
	panic("difftest: no word is named " + name)
}
