package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// These are where gopher-lua by itself differs from Lua, so real Redis is asked.
func TestLuaAgreesWithRedis(t *testing.T) {
	c, redis := connect(t, open(t, Options{})), testserver.StartRedis(t).Client()
	const three = "local function three() return 1, 2, 3 end "
	for _, source := range []string{
		"return {tostring(0.1 + 0.2), 1e15 .. '', 2^53 .. '', tonumber('1e3'), tonumber('0x10'), tonumber(' 5 '), tonumber('z', 36), 010, -0.5 .. '', 1/0 .. ''}",
		"local function two() return 'a', 'b' end return {'x' .. two(), 1 .. 2 .. 3, (function(...) return 'v' .. ... end)('p', 'q')}",
		"local t = setmetatable({}, {__concat = function(a, b) return type(a) .. type(b) end}) return {t .. 'a' .. 'b', 'a' .. 1 .. t}",
		"return {('\\200a'):upper(), ('abc'):rep('2'), ('a.b'):find('.', 1, true), ('f(a(b))'):match('%b()'), ('abc'):gsub('', '-')}",
		"return {('abab'):match('(ab)%1'), ('a]-'):gsub('[]-]', '%%'), ('abc'):gsub('%w', {a = 1, b = false}), ('ab'):find('()b()')}",
		"return string.format('%5s|%-5s|%.2s|%05d|%+.1f|%e|%c|%%|%i', 'a', 'b', 'xyz', 42, 1.25, 12345.678, 65, 3.9)",
		"local t = {3, 1, 2, 9} t[#t] = nil table.sort(t, function(a, b) return a > b end) return table.concat(t, 0.5)",
		"return cjson.encode(cjson.decode('[\"\\\\ud83d\\\\ude00\\\\n\", 1e2, null, {\"a\": []}, -0.25]'))",
		"return {pcall(cjson.decode, '[1,]') or 0, pcall(cjson.decode, '{\"a\":1,}') or 0, pcall(cjson.encode, {[1000] = 1}) or 0, pcall(cmsgpack.unpack, '\\221') or 0}",
		"local next = coroutine.wrap(function() for i = 1, 3 do coroutine.yield(redis.call('echo', i)) end end) return {next(), next()}",
		"return {select(2, pcall(error, {code = 7})).code, select(2, xpcall(function() error('x', 0) end, function(e) return e .. '!' end))}",
		"redis.call('set', 'n', 1e15) redis.call('set', 'f', 0.5) return redis.call('mget', 'n', 'f')",
		"local a, b, t = 0, 1, {} for i = 1, 10 do a, b = b, a + b end a, t.x = 5, a return {a, b, t.x}",
		"local t, found = {}, true found = t.x and t.x > 1 return tostring(found)",
		"local function f(a, b) b = a .. b return b end local function g(a) a = 17 % a return a end return {f('x', 'y'), g(5)}",
		"local t = {} for i = 1, 3 do if i then local j = i t[1] = function() return j end break end end local a, b, c, d, e, f = 9, 9, 9, 9, 9, 9 return t[1]()",
		"local n = 0 for _, v in ipairs({1, 2}) do if false then n = 9 end n = n + v end return n",
		"local n = 0 for i = '1', '6', '2' do n = n + i end return {n, pcall(function() for i = 1, 'x' do end end) or 0}",
		three + "return {#{7, x = three()}, #{" + strings.Repeat("7,", 50) + "three()}, ({" + strings.Repeat("7,", 50) + "x = 1, 8})[1]}",
		"return {'010' + 0, -'010', '7' % '4', math.floor('010'), math.mod(-5, 3), 2^60 % 1000003, 1e999 == math.huge, pcall(function() return '1_0' + 0 end) or 0}",
		"local t = setmetatable({}, {__add = function() return 1 end, __mod = function() return 2 end}) return {'5' + t, t % 2, '5' % t}",
		"local t = {1, 2, 3, 4, 5} t[5] = nil t[#t] = nil table.insert(t, '1', 9) return {table.remove(t), table.remove(t, 0) or 0, table.remove(t, '2'), t}",
		"local t, n = {1, 2, 3, x = 1}, 0 for k in pairs(t) do n = n + 1 if k == 3 then table.remove(t) end end return n",
		"local n = 0 table.foreach({a = 1}, function(_, v) n = n + v end) return {n, table.foreachi({5, 6}, function(i, v) return v end), table.maxn({[1e10] = 1})}",
		"return {{unpack({1, 2, 3}, '2')}, {unpack({[0] = 'z', 1}, 0, 1)}, {select('2', 'a', 'b')}, rawset({}, 1, 4)}",
		"return {{('abc'):byte()}, {('abc'):byte(0, '2')}, string.char('65'), string.len(0.1 + 0.2), string.reverse(1e15), ('%3c'):format(65)}",
		"return {select(2, pcall(function() error(12) end)), pcall(string.char, 256) or 0}",
	} {
		if got, want := c.eval(source), redis.Text("EVAL", source, "0"); got != want {
			t.Errorf("%.300s:\n got %q\nwant %q", source, got, want)
		}
	}
}

// programmer writes random Lua that cannot fail or loop for ever, and that shows its variables as it goes.
type programmer struct{ *rand.Rand }

const (
	programStart = `local shown, closures, turns, t, a, b = {}, {}, 0, {}, 1, 2
local function show(...) for i = 1, select('#', ...) do shown[#shown + 1] = tostring((select(i, ...))) end end
local function same(...) return ... end
local function number(x) return type(x) == 'number' and x % 97 or 7 end
local function again() turns = turns + 1 return turns % 3 > 0 and turns < 50 end
`
	programEnd = "for i = 1, #closures do show(closures[i]()) end show(t.x, t[1]) return table.concat(shown, ' ')"
)

// In a form, E is an expression, V a variable, S statements, and L statements that may break.
var (
	leafForms       = strings.Fields("V V V V nil true false 1 's' t.x t[1]")
	expressionForms = strings.Split("E and E|E or E|(E and E)|(E or E)|not E|(E) == (E)|(number(E) < number(E))|(number(E) + number(E))|"+
		"(number(E) % 5)|(number(E) .. number(E))|same(E, E)|(same(E, E))|same()|({E, x = E})[2]|(function() return E end)()|t[E and 1 or 2]", "|")
	simpleForms = strings.Split("V = E|V = E|t.x = E|a, b = E, E|b, t[1], a = E|t.x, V = E, E, E|local a, b = E|local b|show(E, E)|"+
		"closures[#closures + 1] = function() a = number(a) + 1 return a, V end", "|")
	blockForms = strings.Split("if E then S end|if E then S else S end|for i = 1, 2 do L end|for _, b in ipairs({4, 5}) do L end|"+
		"while again() and (E) do L end|repeat L until not again() or (E)|show((function(a, b) S return E end)(E, E))", "|")
)

func (p programmer) write(depth int, forms []string) string {
	var text strings.Builder
	for _, c := range forms[p.IntN(len(forms))] {
		switch {
		case c == 'V':
			text.WriteByte("ab"[p.IntN(2)])
		case c == 'E' && p.IntN(4) >= depth:
			text.WriteString(p.write(0, leafForms))
		case c == 'E':
			text.WriteString(p.write(depth-1, expressionForms))
		case c == 'S':
			text.WriteString(p.statements(depth - 1))
		case c == 'L':
			text.WriteString(p.write(depth, []string{"S", "S if E then S break end", "if E then S break end S"}))
		default:
			text.WriteRune(c)
		}
	}
	return text.String()
}

func (p programmer) statements(depth int) (text string) {
	forms := simpleForms
	if depth > 1 {
		forms = slices.Concat(simpleForms, blockForms)
	}
	for range 1 + p.IntN(3) {
		text += p.write(depth, forms) + "; "
	}
	return text + "show(a, b); "
}

func TestRandomLuaAgreesWithRedis(t *testing.T) {
	c, redis := connect(t, open(t, Options{})), testserver.StartRedis(t).Client()
	p := programmer{rand.New(rand.NewPCG(1, 1))}
	for range 150 * *seeds {
		program := p.statements(3)
		source := fmt.Sprint(programStart, program, programEnd)
		if got, want := c.eval(source), redis.Text("EVAL", source, "0"); got != want || strings.HasPrefix(want, "-ERR") {
			t.Fatalf("%s\n got %q\nwant %q", program, got, want)
		}
	}
}
