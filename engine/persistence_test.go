package engine

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ringside-proxy/ringside/engine/disk"
	"github.com/ringside-proxy/ringside/engine/disk/disktest"
	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

const testLibrary = "#!lua name=kept\nredis.register_function('answer', function() return 42 end)"

func onDisk(fs disk.FS) Options { return Options{Dir: "data", FS: fs} }

func (c *client) commit() {
	c.t.Helper()
	if err := c.engine.Commit(); err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) awaitJobs() {
	c.t.Helper()
	testserver.Eventually(c.t, "the end of background jobs", func() bool {
		return c.info("rdb_bgsave_in_progress")+c.info("aof_rewrite_in_progress")+c.info("aof_rewrite_scheduled") == "000"
	})
}

func closeEngine(t *testing.T, e *Engine) {
	t.Helper()
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestLogReplaysToTheSameData(t *testing.T) {
	for seed := range uint64(3) {
		fs, generator := disktest.New(), difftest.NewGenerator(seed, "", true)
		c := connect(t, open(t, onDisk(fs)))
		c.Do("FUNCTION", "LOAD", testLibrary)
		c.run("SELECT 3\nSET elsewhere 1\nBF.MADD filter a b\nSWAPDB 3 5\nSELECT 0")
		for round := range 4 {
			if round == 2 {
				c.run("BGREWRITEAOF")
			}
			generator.Scramble(c, 1500)
			c.commit()
			recovered := connect(t, open(t, onDisk(fs.AfterKill())))
			difftest.Compare(t, difftest.Contents(recovered), difftest.Contents(c))
			recovered.run("FCALL answer 0 => 42\nSELECT 5\nGET elsewhere => 1\nBF.MEXISTS filter a z => [1 0]")
		}
	}
}

func TestEffectsHoldNoRelativeTimeOrChance(t *testing.T) {
	fs := disktest.New()
	c := connect(t, open(t, onDisk(fs)))
	c.run(`
		SET gone 1 PX 1
		SET saved 1 PX 60000
		SADD set only
		SPOP set
		EVAL "redis.call('incrbyfloat', 'f', '0.5') redis.set_repl(redis.REPL_NONE) redis.call('set', 'local', 1)" 0
		EVAL "redis.call('set', 'a', 1) redis.call('set', 'b', 2)" 0`)
	testserver.Eventually(t, "active expiry", func() bool { return c.info("expired_keys") == "1" })
	c.commit()
	var logged []string
	for line := range strings.Lines(fs.Files()[filepath.Join("data", "appendonlydir", "appendonly.aof.1.incr.aof")]) {
		if !strings.ContainsAny(line[:1], "*$#") {
			logged = append(logged, strings.TrimSpace(line))
		}
	}
	got := strings.Join(logged, " ")
	want := "SELECT 0 SET gone 1 PXAT ... SET saved 1 PXAT ... SADD set only SREM set only SET f 0.5 KEEPTTL MULTI set a 1 set b 2 EXEC"
	if !strings.Contains(got, " DEL gone") || !testserver.Matches(strings.Replace(got, " DEL gone", "", 1), want) {
		t.Fatalf("the log holds %s", got)
	}
}

// The snapshot is held up at its first write, so that most of the walk happens after the commands that follow it.
func TestSnapshotIsOneMoment(t *testing.T) {
	fs, generator := disktest.New(), difftest.NewGenerator(7, "", true)
	c := connect(t, open(t, onDisk(fs), "appendonly no"))
	c.run(`EVAL "for i = 1, 6000 do redis.call('set', 'k' .. i, i) redis.call('hset', 'bighash', i, i) redis.call('zadd', 'bigzset', i, i)` +
		` redis.call('rpush', 'biglist', 'a long enough element ' .. i) redis.call('xadd', 'bigstream', i, 'f', 'a long value') end" 0
		SETRANGE bigstring 200000 x
		COPY bighash moved`)
	generator.Scramble(c, 2000)
	want := difftest.Contents(c)
	writes := make(chan struct{})
	fs.SetHook(func(operation, _ string) error {
		if operation == "write" {
			<-writes
		}
		return nil
	})
	c.run("BGSAVE => Background saving started\nRENAME moved renamed")
	for i := 1; c.info("rdb_bgsave_in_progress") == "1"; i++ {
		c.run(fmt.Sprintf("DEL k%[1]d\nAPPEND k1%[1]d x\nSET new%[1]d 1\nHDEL bighash %[1]d\nHDEL renamed %[1]d\nZINCRBY bigzset 9 %[1]d\n"+
			"LPOP biglist\nXDEL bigstream %[1]d\nSETBIT bigstring %[1]d 1", i))
		if generator.Scramble(c, 100); i == 6 {
			c.run("SWAPDB 0 1\nSELECT 1\nHSET bighash after swap\nFLUSHALL")
		}
		select {
		case writes <- struct{}{}:
		default:
		}
	}
	difftest.Compare(t, difftest.Contents(connect(t, open(t, onDisk(fs.AfterKill())))), want)
}

func TestEachModeKeepsWhatItPromises(t *testing.T) {
	for _, mode := range []struct {
		settings             []string
		afterKill, afterStop string
	}{
		{nil, "1", "1"},
		{[]string{"save 3600 1"}, "1", "1"},
		{[]string{"appendonly no", "save 3600 1"}, "nil", "1"},
		{[]string{"appendonly no"}, "nil", "nil"},
	} {
		fs := disktest.New()
		c := connect(t, open(t, onDisk(fs), mode.settings...))
		c.run("SET k 1")
		c.commit()
		connect(t, open(t, onDisk(fs.AfterKill()), mode.settings...)).run("GET k => " + mode.afterKill)
		closeEngine(t, c.engine)
		connect(t, open(t, onDisk(fs.AfterPowerCut(nil)), mode.settings...)).run("GET k => " + mode.afterStop)
	}
}

func TestChangingModeLosesNothing(t *testing.T) {
	fs, count := disktest.New(), 0
	for _, appendOnly := range []string{"yes", "no", "no", "yes", "yes", "no"} {
		c := connect(t, open(t, onDisk(fs), "appendonly "+appendOnly, "save 3600 1"))
		for _, toggled := range []string{"no", "yes", "no", appendOnly} {
			count++
			c.run(fmt.Sprintf("CONFIG SET appendonly %s\nINCR n => %d", toggled, count))
		}
		if appendOnly == "yes" {
			c.awaitJobs()
			c.commit()
			connect(t, open(t, onDisk(fs.AfterKill()))).run("GET n => " + strconv.Itoa(count))
		}
		closeEngine(t, c.engine)
	}
}

func TestAutomaticSnapshotAndRewrite(t *testing.T) {
	c := connect(t, open(t, onDisk(disktest.New()), "save 1 10", "auto-aof-rewrite-min-size 10kb"))
	for range 1000 {
		c.run("INCR n")
	}
	testserver.Eventually(t, "a snapshot and a rewrite", func() bool { return c.info("rdb_saves") != "0" && c.info("aof_rewrites") != "0" })
	if size, _ := strconv.Atoi(c.info("aof_current_size")); size > 20_000 {
		t.Fatalf("the log still has %d bytes", size)
	}
}

// Power fails before every single operation on the disk, through a start, rewrites and snapshots.
func TestPowerCutLosesNothingUnderAlways(t *testing.T) {
	type image struct {
		fs           *disktest.Disk
		acknowledged int
	}
	var mu sync.Mutex
	var images []image
	fs, chance, acknowledged := disktest.New(), rand.New(rand.NewPCG(1, 2)), 0
	fs.SetHook(func(_, _ string) error {
		mu.Lock()
		defer mu.Unlock()
		images = append(images, image{fs.AfterPowerCut(nil), acknowledged}, image{fs.AfterPowerCut(chance), acknowledged})
		return nil
	})
	c := connect(t, open(t, onDisk(fs), "appendfsync always"))
	for i := range 60 {
		c.run("MULTI\nINCR a\nINCR b\nEXEC")
		c.commit()
		mu.Lock()
		acknowledged++
		mu.Unlock()
		switch i % 10 {
		case 5:
			c.do([]string{"BGREWRITEAOF", "BGSAVE"}[i/10%2])
			runtime.Gosched()
		case 0:
			c.awaitJobs()
		}
	}
	closeEngine(t, c.engine)
	for _, crash := range images {
		recovered := connect(t, open(t, onDisk(crash.fs)))
		a, b := recovered.Do("INCRBY", "a", "0").Int, recovered.Do("INCRBY", "b", "0").Int
		if a != b || a < int64(crash.acknowledged) {
			t.Fatalf("%d transactions were acknowledged; recovered a=%d b=%d", crash.acknowledged, a, b)
		}
		closeEngine(t, recovered.engine)
	}
}

// The bubble's clock is simulated, so the two seconds are exact however busy the machine is.
func TestPowerCutLosesAtMostTwoSecondsUnderEverysec(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const step = 50 * time.Millisecond
		fs := disktest.New()
		c := connect(t, open(t, onDisk(fs)))
		for n := int64(1); n <= 200; n++ {
			c.run("INCR n")
			c.commit()
			time.Sleep(step)
			recovered := connect(t, open(t, onDisk(fs.AfterPowerCut(nil))))
			if lost := time.Duration(n-recovered.Do("INCRBY", "n", "0").Int) * step; lost > 2*time.Second {
				t.Fatalf("lost %v of writes", lost)
			}
			closeEngine(t, recovered.engine)
		}
	})
}

func TestFullDiskRefusesWritesAndServesReads(t *testing.T) {
	fs := disktest.New()
	c := connect(t, open(t, onDisk(fs)))
	otherLoop := c.engine.NewCommitter()
	c.run("SET before 1")
	c.commit()
	fs.SetCapacity(200)
	c.run("SET unlogged " + strings.Repeat("x", 500))
	if first, second := c.engine.Commit(), otherLoop.Commit(); !errors.Is(first, disktest.ErrFull) || !errors.Is(second, disktest.ErrFull) {
		t.Fatalf("each committer must hear of the failure, got %v and %v", first, second)
	}
	c.run(`
		SET refused 1 => -MISCONF ...no space left on device
		EVAL "return redis.call('set', 'refused', 1)" 0 => -MISCONF ...
		SAVE => -ERR ...no space left on device...
		GET before => 1`)
	c.commit()
	connect(t, open(t, onDisk(fs.AfterKill()))).run("MGET before unlogged => [1 nil]")

	fs.SetCapacity(1 << 20)
	testserver.Eventually(t, "writes to be accepted", func() bool { return c.do("SET after 1") == "OK" })
	c.commit()
	connect(t, open(t, onDisk(fs.AfterKill()))).run("EXISTS before unlogged after refused => 3")
}

func TestFailedSyncIsCuredByARewrite(t *testing.T) {
	fs := disktest.New()
	c := connect(t, open(t, onDisk(fs), "appendfsync always"))
	var once sync.Once
	fs.SetHook(func(operation, _ string) (err error) {
		if operation == "sync" {
			once.Do(func() { err = errors.New("input/output error") })
		}
		return err
	})
	c.run("SET a 1")
	_ = c.engine.Commit() // unless the periodic sync meets the error first
	testserver.Eventually(t, "a rewrite", func() bool { return c.info("aof_rewrites") == "1" && c.do("SET b 2") == "OK" })
	c.commit()
	connect(t, open(t, onDisk(fs.AfterPowerCut(nil)))).run("MGET a b => [1 2]")
}

func diskWith(t *testing.T, files map[string]string) *disktest.Disk {
	fs := disktest.New()
	for name, contents := range files {
		if err := disk.WriteFile(fs, name, []byte(contents)); err != nil {
			t.Fatal(err)
		}
	}
	return fs
}

// smallLog returns the files of a log with a base and three transactions, and the name of its increment.
func smallLog(t *testing.T) (files map[string]string, increment string) {
	fs := disktest.New()
	c := connect(t, open(t, onDisk(fs)))
	c.run("SET base value\nBGREWRITEAOF")
	c.awaitJobs()
	for range 3 {
		c.run("MULTI\nINCR a\nINCR b\nEXEC")
		c.commit()
	}
	closeEngine(t, c.engine)
	return fs.Files(), filepath.Join("data", "appendonlydir", "appendonly.aof.2.incr.aof")
}

func TestTornTailIsCutOff(t *testing.T) {
	files, increment := smallLog(t)
	whole, previous := files[increment], int64(0)
	for size := range len(whole) + 1 {
		files[increment] = whole[:size]
		fs := diskWith(t, files)
		c := connect(t, open(t, onDisk(fs)))
		a := c.Do("INCR", "a").Int
		if b := c.Do("INCR", "b").Int; a != b || a < previous || size == len(whole) && a != 4 {
			t.Fatalf("cut at %d: a=%d b=%d", size, a, b)
		}
		previous = a
		closeEngine(t, c.engine)
		connect(t, open(t, onDisk(fs))).run(fmt.Sprintf("MGET base b => [value %d]", a))
	}
}

func TestDamageStopsStartUpAndChangesNothing(t *testing.T) {
	sound, increment := smallLog(t)
	for _, name := range []string{increment, strings.Replace(increment, "incr.aof", "base.rdb", 1)} {
		for offset := range len(sound[name]) - 16 { // damage to the very end cannot be told from a torn write
			files, damaged := maps.Clone(sound), []byte(sound[name])
			damaged[offset] ^= 4
			files[name] = string(damaged)
			fs := diskWith(t, files)
			e, err := Open(onDisk(fs))
			if err == nil {
				closeEngine(t, e)
				t.Fatalf("%s opened with byte %d changed", name, offset)
			}
			if !strings.Contains(err.Error(), name+": offset ") || !maps.Equal(fs.Files(), files) {
				t.Fatalf("byte %d of %s: the error is %q; files unchanged: %v", offset, name, err, maps.Equal(fs.Files(), files))
			}
		}
	}
}

func TestUnknownCommandInLogIsRefusedByName(t *testing.T) {
	files, increment := smallLog(t)
	files[increment] += "*2\r\n$8\r\nJSON.DEL\r\n$1\r\nk\r\n"
	if _, err := Open(onDisk(diskWith(t, files))); err == nil || !strings.Contains(err.Error(), `"JSON.DEL" is not supported`) {
		t.Fatal(err)
	}
}

func TestDirectoryIsPrivateAndExclusive(t *testing.T) {
	options := Options{Dir: filepath.Join(t.TempDir(), "data")}
	c := connect(t, open(t, options))
	c.run("SET k v\nSAVE => OK")
	if _, err := Open(options); !errors.Is(err, disk.ErrLocked) {
		t.Fatalf("a second Open gave %v", err)
	}
	closeEngine(t, c.engine)
	err := filepath.Walk(options.Dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	connect(t, open(t, options)).run("GET k => v")
}

func TestRedisReadsOurFiles(t *testing.T) {
	dir, generator := t.TempDir(), difftest.NewGenerator(11, "", true)
	c := connect(t, open(t, Options{Dir: dir}))
	c.Do("FUNCTION", "LOAD", testLibrary)
	generator.Scramble(c, 3000)
	c.run("BGREWRITEAOF")
	generator.Scramble(c, 3000)
	c.awaitJobs()
	c.run("SAVE")
	want := difftest.Contents(c)
	closeEngine(t, c.engine)
	for checker, file := range map[string]string{"redis-check-rdb": "dump.rdb", "redis-check-aof": "appendonlydir/appendonly.aof.manifest"} {
		if output, err := exec.Command(testserver.Program(t, checker), filepath.Join(dir, file)).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", checker, err, output)
		}
	}
	for _, appendOnly := range []string{"no", "yes"} {
		redis := testserver.StartRedisWith(t, testserver.Options{Dir: dir, Config: []string{"appendonly " + appendOnly}})
		redis.WaitLoaded()
		difftest.Compare(t, difftest.Contents(redis.Client()), want)
		redis.Client().Expect("42", "FCALL", "answer", "0")
		redis.Kill()
	}
}

func TestWeReadRedisFiles(t *testing.T) {
	redis, generator := testserver.StartRedis(t, "appendonly yes", "hz 500"), difftest.NewGenerator(12, "", false)
	conn := redis.Client()
	conn.Do("FUNCTION", "LOAD", testLibrary)
	generator.Scramble(conn, 3000)
	conn.Do("BGREWRITEAOF")
	generator.Scramble(conn, 3000)
	testserver.Eventually(t, "the rewrite", func() bool { return redis.Info("aof_rewrite_in_progress") == "0" })
	conn.Expect("OK", "SAVE")
	want := difftest.Contents(conn)
	redis.Stop()

	if _, err := Open(Options{Dir: redis.Dir, Settings: map[string]string{"appendonly": "no"}}); err == nil || !strings.Contains(err.Error(), "which is newer") {
		t.Fatalf("with two candidates, Open gave %v", err)
	}
	for range 2 { // from the log, then from the snapshot
		c := connect(t, open(t, Options{Dir: redis.Dir}))
		difftest.Compare(t, difftest.Contents(c), want)
		c.run("FCALL answer 0 => 42")
		closeEngine(t, c.engine)
		if err := os.RemoveAll(filepath.Join(redis.Dir, "appendonlydir")); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDumpAndRestoreWithRedis(t *testing.T) {
	source, redis, target := connect(t, open(t, Options{})), testserver.StartRedis(t).Client(), connect(t, open(t, Options{}))
	difftest.NewGenerator(13, "", true).Scramble(source, 4000)
	want := difftest.Contents(source)
	for _, hop := range [][2]difftest.Conn{{source, redis}, {redis, target}} {
		for key := range want {
			expiry := strconv.FormatInt(max(hop[0].Do("PEXPIRETIME", key).Int, 0), 10)
			if err := hop[1].Do("RESTORE", key, expiry, hop[0].Do("DUMP", key).Text(), "ABSTTL").Err(); err != nil {
				t.Fatalf("%s: %v", key, err)
			}
		}
		difftest.Compare(t, difftest.Contents(hop[1]), want)
	}
}

func TestRedis8FormOfAFloatIncrementIsReplayed(t *testing.T) {
	files, increment := smallLog(t)
	files[increment] += string(resp.AppendStrings(nil, "HSETEX", "h", "KEEPTTL", "FIELDS", "1", "f", "1.5"))
	connect(t, open(t, onDisk(diskWith(t, files)))).run("HGETALL h => [f 1.5]")
}

func TestWaitWhileTheFirstReplicaQueuesBehindASnapshot(t *testing.T) {
	fs, release := disktest.New(), make(chan struct{})
	e := open(t, onDisk(fs), "appendonly no")
	defer close(release)
	fs.SetHook(func(string, string) error { <-release; return nil })
	c := connect(t, e)
	c.run("BGSAVE")
	connect(t, e).send("PSYNC ? -1")
	c.run("WAIT 1 1 => 0")
}

func TestAcceptedLibraryLoadsHoweverLongItTakes(t *testing.T) {
	fs := disktest.New()
	c := connect(t, open(t, onDisk(fs)))
	const load = `FUNCTION LOAD REPLACE "#!lua name=l\nfor i = 1, 1000 do end redis.register_function('f', function() return 7 end)"`
	c.run(load + "\nBGREWRITEAOF")
	c.awaitJobs()
	c.run(load)
	closeEngine(t, c.engine)
	defer func(usual time.Duration) { libraryTimeout = usual }(libraryTimeout)
	libraryTimeout = -1
	connect(t, open(t, onDisk(fs))).run("FCALL f 0 => 7\n" + load + " => -ERR ...FUNCTION LOAD timeout")
}
