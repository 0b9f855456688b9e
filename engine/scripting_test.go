package engine

import (
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/engine/disk/disktest"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func (c *client) eval(source string) string {
	c.t.Helper()
	return testserver.Format(c.Do("EVAL", source, "0"))
}

func (c *client) sendScript(source string) {
	c.unread = c.Execute(c.unread, [][]byte{[]byte("EVAL"), []byte(source), []byte("0")})
}

func expectScripts(t *testing.T, c *client, cases map[string]string) {
	t.Helper()
	for source, want := range cases {
		if got := c.eval(source); !testserver.Matches(got, want) {
			t.Errorf("%.80s: got %.200s, want %s", source, got, want)
		}
	}
}

func TestSandbox(t *testing.T) {
	const readOnly = "-ERR ...Attempt to modify a readonly table..."
	cases := map[string]string{
		"x = 1": readOnly, "redis.call = nil": readOnly, "rawset(_G, 'x', 1)": readOnly, "setmetatable(string, {})": readOnly,
		"getmetatable('').__index = {}": readOnly, "table.insert(math, 1)": readOnly, "loadstring('x = 1')()": readOnly,
		"return ('x').__index":                      "nil",
		"return redis.call('shutdown')":             "-ERR This Redis command is not allowed from script...",
		"return redis.call('config', 'get', 'dir')": "-ERR This Redis command is not allowed from script...",
		"return redis.call('incr')":                 "-ERR Wrong number of args ... script: ..., on @user_script:1.",
		"return +":                                  "-ERR Error compiling script (new function): user_script:1: ...",
	}
	for name := range strings.FieldsSeq("os io debug package require module dofile loadfile print getfenv setfenv collectgarbage channel") {
		cases["return "+name] = "-ERR ...nonexistent global variable '" + name + "'..."
		cases["return coroutine.wrap(loadstring('return "+name+"'))()"] = "-ERR ...nonexistent global variable..."
	}
	expectScripts(t, connect(t, open(t, Options{})), cases)
}

func TestErrorsKeepClosuresIntact(t *testing.T) {
	expectScripts(t, connect(t, open(t, Options{})), map[string]string{
		"local n = 0 local function add() n = n + 1 end pcall(error) pcall(type, 1) pcall(redis.call, 'nonsense') add() return n":         "1",
		"local kept pcall(function() local v = 7 kept = function() return v end error() end) local a, b, c, d = 1, 2, 3, 4 return kept()": "7",
	})
}

func TestScriptsCannotExhaustTheProcess(t *testing.T) {
	expectScripts(t, connect(t, open(t, Options{}, "lua-memory-limit 32mb")), map[string]string{
		"return string.rep('x', 2^40)":                                     "-ERR ...too large...",
		"local s = 'x' while true do s = s .. s end":                       "-ERR ...lua-memory-limit...",
		"local t = {} while true do t[#t + 1] = {} end":                    "-ERR ...lua-memory-limit...",
		"local function f() return 1 + f() end return f()":                 "-ERR ...overflow...",
		"return unpack({}, 1, 1e9)":                                        "-ERR ...overflow...",
		"local t = {} t[1] = t return cjson.encode(t)":                     "-ERR ...excessive nesting...",
		"return cjson.decode(string.rep('[', 1e6))":                        "-ERR ...too many nested...",
		"return cmsgpack.unpack(string.rep('\\145', 1e6))":                 "-ERR ...nested too deeply...",
		"return string.rep('a', 1e5):match(string.rep('a?', 1e5))":         "-ERR ...pattern too complex...",
		"return " + strings.Repeat("not ", 100_000) + "true":               "-ERR ...too many syntax levels",
		"local function f() return coroutine.wrap(f)() + 1 end return f()": "-ERR ...",
	})
}

func TestRunawayScriptCanBeKilled(t *testing.T) {
	e := open(t, Options{}, "busy-reply-threshold 1")
	runner, other := connect(t, e), connect(t, e)
	for _, source := range []string{
		"while true do pcall(function() while true do redis.call('ping') end end) end",
		"coroutine.wrap(function() while true do end end)()",
		"return string.rep('a', 200):match(string.rep('a*', 50) .. 'b')",
		"local t = {} for i = 1, 100 do t = {{}, t, t} end return #cmsgpack.pack(t, t) + #cjson.encode(t)",
	} {
		runner.sendScript(source)
		other.run("GET k => -BUSY ...SCRIPT KILL...\nSCRIPT KILL => OK")
		runner.expectNext("-ERR Script killed by user...")
		other.run("SCRIPT KILL => -NOTBUSY ...")
	}
}

const slowScript = "redis.call('incr', 'n') local from = redis.call('time') " +
	"repeat local now = redis.call('time') until (now[1] - from[1]) * 1e6 + now[2] - from[2] > 50000 return redis.call('incr', 'n')"

func TestLongScriptFreesItsCallerAndStaysAtomic(t *testing.T) {
	e := open(t, Options{})
	runner, other := connect(t, e), connect(t, e)
	runner.run("MULTI\nECHO first")
	runner.Do("EVAL", slowScript, "0")
	runner.Do("EVAL", slowScript, "0")
	runner.Do("FUNCTION", "LOAD", "#!lua name=slow\nfor i = 1, 2e5 do end redis.register_function('f', function() end)")
	if runner.send("EXEC"); !runner.Blocked() {
		t.Fatal("the caller was kept for the whole script")
	}
	other.run("INCR n => 5")
	runner.expectNext("[first 2 4 ...]")
}

func TestCloseDropsTheWritesOfAnUnfinishedScript(t *testing.T) {
	fs := disktest.New()
	e := open(t, onDisk(fs), "busy-reply-threshold 1", "save 3600 1")
	runner, other := connect(t, e), connect(t, e)
	runner.run("SET whole 1")
	runner.sendScript("redis.call('set', 'half', 1) while true do end")
	other.run("SCRIPT KILL => -UNKILLABLE ...")
	closeEngine(t, e)
	connect(t, open(t, onDisk(fs))).run("MGET whole half => [1 nil]")
}

func TestFunctions(t *testing.T) {
	c := connect(t, open(t, Options{}))
	c.run(`
		FUNCTION LOAD "#!lua name=lib\nlocal n = 0 redis.register_function('count', function(keys, args) n = n + args[1] return redis.call('incrby', keys[1], n) end)" => lib
		FCALL count 1 k 2 => 2
		FCALL COUNT 1 k 3 => 7
		FCALL_RO count 1 k 1 => -ERR Can not execute a script with write flag...
		FUNCTION LOAD "#!lua name=other\nredis.register_function('count', function() end)" => -ERR Function count already exists
		FUNCTION LOAD "#!lua name=other\nredis.call('ping')" => -ERR ...nonexistent global variable 'call'
		FUNCTION LOAD "#!lua name=other\nwhile true do end" => -ERR ...FUNCTION LOAD timeout
		FUNCTION LIST => [[library_name lib engine LUA functions [[name count description nil flags []]]]]`)
	dump := c.Do("FUNCTION", "DUMP").Text()
	c.run("FUNCTION FLUSH\nFCALL count 1 k 1 => -ERR Function not found")
	c.Do("FUNCTION", "RESTORE", dump)
	c.run("FCALL count 1 k 1 => 8")
}

func TestHookCanRefuseAScriptsCommand(t *testing.T) {
	refuse := func(spec *command.Spec, _ [][]byte) string { return map[string]string{"del": "NOPERM no"}[spec.Name] }
	expectScripts(t, connect(t, open(t, Options{OnScriptCommand: refuse})), map[string]string{
		"return redis.pcall('del', 'k')": "-NOPERM no", "return redis.call('exists', 'k')": "0",
	})
}

// FuzzScriptLibraries feeds the parsers that scripts reach. A Go panic in one would show as a runtime error.
func FuzzScriptLibraries(f *testing.F) {
	f.Add(`{"a":[1,"\u00e9",null]}`, "(%b{})%f[%w][^a-c]-%1")
	f.Add("\x82\xa1a\xcb12345678\xd0\xff\xdc\x00\x01\xc0", ">!4bi3c0sx%5.2s")
	c := connect(f, open(f, Options{}))
	f.Fuzz(func(t *testing.T, data, format string) {
		const source = `local d, f, errors = ARGV[1], ARGV[2], {}
			for _, try in ipairs{{cjson.decode, d}, {cmsgpack.unpack, d}, {struct.unpack, f, d}, {struct.pack, f, 1, d, 2}, {struct.size, f},
				{string.gsub, d:sub(1, 12), f:sub(1, 16), d}, {string.format, f, 1, d}, {loadstring, d}} do
				local ok, err = pcall(unpack(try))
				errors[#errors + 1] = not ok and err
			end return errors`
		reply := (&client{Session: c.Session, t: t, woken: c.woken}).Do("EVAL", source, "0", data, format).String()
		if reply[0] != '[' || strings.Contains(reply, "runtime error") && !strings.Contains(data+format, "runtime") {
			t.Fatal(reply)
		}
	})
}

func TestDeletingDataIsNotTakenForUsingMemory(t *testing.T) {
	c := connect(t, open(t, Options{}))
	expectScripts(t, c, map[string]string{"local v = ('x'):rep(3000) for i = 1, 12000 do redis.call('set', i, v) end": "nil"})
	c.run("CONFIG SET lua-memory-limit 16mb")
	expectScripts(t, c, map[string]string{"for i = 1, 2e5 do end redis.call('flushall') for i = 1, 2e5 do end return 1": "1"})
}
