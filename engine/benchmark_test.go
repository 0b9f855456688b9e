package engine

import (
	"strconv"
	"testing"
	"time"
)

// stopwatch runs commands one by one and keeps the longest time that any took.
type stopwatch struct {
	*client
	args    [][]byte
	out     []byte
	longest time.Duration
	slowest []byte
	overTen int
}

func (w *stopwatch) time(args ...[]byte) {
	began := time.Now()
	w.args = append(w.args[:0], args...)
	w.out = w.Execute(w.out[:0], w.args)
	took := time.Since(began)
	if w.overTen += countTrue(took > 10*time.Millisecond); took > w.longest {
		w.longest, w.slowest = took, args[0]
	}
}

func (w *stopwatch) report(b *testing.B, phase string) {
	b.Logf("%s: longest %v (%s), %d over 10 ms", phase, w.longest.Round(10*time.Microsecond), w.slowest, w.overTen)
	w.longest, w.overTen = 0, 0
}

// BenchmarkLongestWait needs an idle machine, 3 GB of memory and -benchtime 1x.
func BenchmarkLongestWait(b *testing.B) {
	const keys, elements = 10_000_000, 2_000_000
	w := &stopwatch{client: connect(b, open(b, Options{Dir: b.TempDir()}, "appendonly no"))}
	set, key, value := []byte("SET"), make([]byte, 0, 16), []byte("0123456789abcdef0123456789abcdef")
	name := func(i int) []byte { return strconv.AppendInt(append(key, "key"...), 1e12+int64(i), 10) }
	large := [][][]byte{words("HSET hash _ value"), words("ZADD zset 1 _"), words("LPUSH list _"), words("XADD stream * field _")}
	grow := func(i int) {
		for j, args := range large {
			args[[]int{2, 3, 2, 4}[j]] = name(i)
			w.time(args...)
		}
	}
	for i := range keys {
		w.time(set, name(i), value)
	}
	w.report(b, "growing to ten million keys")
	for i := range elements {
		grow(i)
	}
	w.report(b, "growing four values to two million elements")
	w.time([]byte("BGSAVE"))
	for i := 0; i%1000 != 0 || w.info("rdb_bgsave_in_progress") == "1"; i++ {
		w.time(set, name(i*7919%keys), value)
		if i%10 == 0 {
			grow(i * 7919 % elements)
		}
	}
	w.report(b, "writing to all of them during a snapshot")
	w.time(words("UNLINK hash zset list stream")...)
	w.time([]byte("FLUSHALL"))
	w.report(b, "UNLINK and FLUSHALL")
}

func BenchmarkOpenClose(b *testing.B) {
	set := words("SET key value")
	for b.Loop() {
		e, _ := Open(Options{})
		e.NewSession().Execute(nil, set)
		_ = e.Close()
	}
}
