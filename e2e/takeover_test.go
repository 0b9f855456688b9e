package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestTakeoverFromTwemproxy(t *testing.T) {
	t.Parallel()
	const keys = 2000
	for _, pool := range []struct {
		settings, firstServer, password string
		db                              int // where twemproxy really puts the keys, except on a socket
	}{
		{"distribution: ketama", ":1", "", 0},
		{"hash: murmur\n  hash_tag: \"{}\"\n  redis_db: 2", ":3 first", "", 2},
		{"distribution: modula\n  hash: one_at_a_time\n  hash_tag: \"::\"\n  redis_db: 2\n  redis_auth: secret", ":2", "secret", 0},
	} {
		first, second := testserver.StartRedisWith(t, testserver.Options{Password: pool.password}), testserver.StartRedisWith(t, testserver.Options{Password: pool.password})
		socket, addr := testserver.StartRedisWith(t, testserver.Options{Password: pool.password, Unix: true}), testserver.FreeAddr(t)
		original := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  %s\n  servers:\n  - %s%s\n  - %s:1\n  - %s:1\n",
			addr, pool.settings, first.Addr, pool.firstServer, second.Addr, socket.Addr)
		testserver.StartNutcracker(t, original, addr)
		loggedIn := func(c *testserver.Client) *testserver.Client {
			if pool.password != "" {
				c.Expect("-NOAUTH...", "GET", "k")
				c.Expect("OK", "AUTH", pool.password)
			}
			return c
		}
		old := loggedIn(testserver.Dial(t, addr))
		writeNumbered(t, old, keys)

		weight, name, _ := strings.Cut(pool.firstServer[1:], " ")
		// Ketama's shares are too uneven for weights to be inferred every time.
		args := []string{"detect", "--weight", cmp.Or(name, first.Addr) + "=" + weight, "--shard", socket.URL(), fmt.Sprint(first.URL(), "/", pool.db), fmt.Sprint(second.URL(), "/", pool.db)}
		if name != "" {
			args[5] = name + "=" + args[5]
		}
		d := &deployment{t: t}
		expectNumbered(t, d.start(1, expectRun(t, args, 0, "scheme: twemproxy-")), keys)

		imported := loggedIn(d.start(1, expectRun(t, []string{"import", d.configFile(original)}, 0)))
		expectNumbered(t, imported, keys)
		imported.Expect("OK", "SET", "written:by:ringside", "v")
		old.Expect("v", "GET", "written:by:ringside")
	}
}

// unrecorded writes keys as a client-side ring would, leaving no record.
func (d *deployment) unrecorded(config string, keys int) {
	old := &deployment{t: d.t}
	writeNumbered(d.t, old.start(1, strings.Replace(config, "placement: {", "placement: {record: false, ", 1)), keys)
	old.proxies[0].Kill()
}

func (d *deployment) ready() bool {
	response, err := http.Get("http://" + d.admins[len(d.admins)-1] + "/readyz")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func TestGuardRefusesAPlacementThatMissesKeys(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abcd")
	right := "placement: {scheme: jedis}\n" + d.shards("abc")
	d.unrecorded(right, 600)

	c := d.start(1, d.shards("abc"))
	c.Expect("-ERR placement: ...sampled keys are not where...they fit (jedis, hash murmur, tags none)...", "SET", "k", "v")
	c.Expect("PONG", "PING")
	d.run("check", 1, "belong on other shards")
	if d.ready() || d.phase("a") != "" {
		t.Error("the proxy is ready, or has written a record")
	}
	added := (&deployment{t: t}).start(1, "placement: {scheme: jedis}\n"+d.shards("abcd"))
	added.Expect("-ERR placement: ...start once without it...", "GET", "k")

	d.edit(right)
	testserver.Eventually(t, "the corrected config is served", d.ready)
	expectNumbered(t, c, 600)
	c.Expect("600", "DBSIZE")
}

func TestGuardChecksAShardedDatabaseBesideANearlyEmptyDatabase0(t *testing.T) {
	t.Parallel()
	const keyCount = 4000
	d := newDeployment(t, "abcd")
	previous := (&deployment{t: t}).start(1, "placement: {record: false}\n"+d.shards("abcd"))
	previous.Expect("OK", "SET", keyOn(t, "marker", d.shards("abcd"), "a"), "v")
	previous.Expect("OK", "SELECT", "3")
	writeNumbered(t, previous, keyCount)
	for config, reason := range map[string]string{
		d.shards("abc"): "a shard is missing from the list...database 3",
		"placement: {scheme: jedis}\n" + d.shards("abcd"): "sampled keys are not where",
	} {
		refused := &deployment{t: t}
		expectRefusal(t, refused.start(1, config), reason, "GET", "k")
		refused.stopProxies()
	}
	c := d.start(1, d.shards("abcd"))
	c.Expect("OK", "SELECT", "3")
	expectNumbered(t, c, keyCount)
}

func TestGuardRefusesASmallChangeOfWeight(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	right := "placement: {}\n" + strings.ReplaceAll(d.shards("abc"), "weight: 1", "weight: 10")
	d.unrecorded(right, 1500)
	for _, weight := range []string{"weight: 9", "weight: 11"} {
		expectRefusal(t, d.start(1, strings.Replace(right, "weight: 10", weight, 1)), `they fit if shard "a" has the weight 10`, "GET", "k")
		d.stopProxies()
	}
	expectNumbered(t, d.start(1, right), 1500)
}

func TestSidecarsWithDifferentConfigs(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abcd")
	right := d.shards("abc")
	writeNumbered(t, d.start(1, right), 300)
	onA, onC := keyOn(t, "k", right, "a"), keyOn(t, "k", right, "c")

	expectNumbered(t, d.start(1, "placement: {scheme: slots}\n"+d.shards("dcba")), 300)
	if output := d.proxies[1].Output(); !strings.Contains(output, `add shard \"d\"`) {
		t.Errorf("the pending change is not reported:\n%s", output)
	}

	lacking := d.start(1, d.shards("ab"))
	lacking.Expect(`-ERR placement: shard "c": ...the config lacks it...`, "SET", onC, "v")
	lacking.Expect("-ERR placement: ...", "DBSIZE")
	lacking.Expect("OK", "SET", onA, "v")

	swapped := d.start(1, strings.NewReplacer("name: a", "name: b", "name: b", "name: a").Replace(right))
	expectRefusal(t, swapped, `shard "a": its URL leads to the data of shard "b"`, "GET", onA)
	swapped.Expect("OK", "SET", onC, "v")
	expectRun(t, []string{"check", "-c", d.proxies[3].ConfigFile}, 1, `leads to the data of shard "a"`)

	other := &deployment{t: t}
	other.start(1, d.shards("d"))
	foreign := d.start(1, strings.Replace(right, d.servers["c"].URL(), d.servers["d"].URL(), 1))
	expectRefusal(t, foreign, `shard "c": ...another deployment`, "GET", onC)
}

func TestAWrongURLThatAnswersFirstIsNotFollowed(t *testing.T) {
	t.Parallel()
	ours, theirs := newDeployment(t, "abc"), newDeployment(t, "abc")
	ours.start(1, ours.shards("abc"))
	theirs.start(1, theirs.shards("abc"))
	onC := keyOn(t, "k", ours.config, "c")
	for _, name := range []string{"a", "b"} {
		ours.servers[name].Text("CLIENT", "PAUSE", "800")
	}
	c := testserver.StartProxy(t, patient+strings.Replace(ours.config, ours.servers["c"].URL(), theirs.servers["c"].URL(), 1)).Client()
	expectRefusal(t, c, `shard "c": ...another deployment`, "SET", onC, "v")
	theirs.servers["c"].Client().Expect("nil", "GET", onC)
}

func TestSidecarsThatStartTogetherAgree(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abcd")
	for _, server := range d.servers {
		server.Text("CLIENT", "PAUSE", "400")
	}
	first, second := testserver.StartProxy(t, d.shards("abc")).Client(), testserver.StartProxy(t, d.shards("bcd")).Client()
	served := 0
	for n := range 100 {
		if key := fmt.Sprint("k", n); first.Text("SET", key, "v") == "OK" {
			if reply := second.Do("GET", key); reply.IsNull() {
				t.Fatalf("%s is a silent miss at the second proxy", key)
			} else if reply.Err() == nil {
				served++
			}
		}
	}
	if served == 0 {
		t.Error("no key is served by both")
	}
}

func TestSidecarsThatCannotReachTheirSharedShardsCreateOneRecord(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abcd")
	var clients []*testserver.Client
	var relays []*testserver.Relay
	for names, hidden := range map[string]string{"abc": "b", "bcd": "c"} {
		relay := testserver.StartRelay(t, d.servers[hidden].Addr)
		relay.Cut()
		c := d.start(1, strings.Replace(d.shards(names), d.servers[hidden].Addr, relay.Addr, 1))
		c.Expect(`-ERR placement: too few shards answer...shard "`+hidden+`"...`, "SET", "k", "v")
		relays = append(relays, relay)
		clients = append(clients, c)
	}
	for name, server := range d.servers {
		if size := server.Text("DBSIZE"); size != "0" {
			t.Errorf("shard %s has %s keys before every shard answers", name, size)
		}
	}
	for _, relay := range relays {
		relay.Heal()
	}
	var key string
	testserver.Eventually(t, "both serve some key", func() bool {
		key += "k"
		return clients[0].Text("SET", key, "v") == "OK" && clients[1].Do("GET", key).Err() == nil
	})
	clients[1].Expect("v", "GET", key)
}

func TestLostRecordsAreRestored(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	c := d.start(2, d.shards("abc"))
	onA, record := keyOn(t, "k", d.config, "a"), d.servers["a"].Text("GET", placement.RecordKey)
	restored := func() bool {
		return c.Text("SET", onA, "v") == "OK" && d.servers["a"].Text("GET", placement.RecordKey) == record
	}
	d.servers["a"].Restart()
	testserver.Eventually(t, "a shard that restarted empty serves", restored)
	for _, server := range d.servers {
		server.Text("FLUSHALL")
	}
	testserver.Eventually(t, "the record is back after every shard lost it", restored)

	// Memory is full from here on.
	d.servers["a"].Text("CONFIG", "SET", "maxmemory", "1")
	for _, command := range []string{"FLUSHALL", "FLUSHDB", "SWAPDB 0 1"} {
		if c.Expect("OK", strings.Fields(command)...); d.servers["a"].Text("GET", placement.RecordKey) != record {
			t.Errorf("%s lost the record", command)
		}
	}
	c.Expect("[]", "KEYS", "*")
	d.servers["a"].Text("DEL", placement.RecordKey)
	testserver.Eventually(t, "the record is back on a full shard", func() bool { return d.phase("a") == placement.Stable })
}

func TestStartWithShardsDown(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	config := d.shards("abc")
	d.servers["a"].Freeze()
	c := d.start(1, config)
	expectRefusal(t, c, `only when all answer...shard "a"`, "SET", keyOn(t, "k", config, "b"), "v")
	d.servers["a"].Thaw()
	testserver.Eventually(t, "the late shard serves", func() bool { return c.Text("SET", keyOn(t, "k", config, "a"), "v") == "OK" })
	c.Expect("OK", "SET", keyOn(t, "k", config, "b"), "v")

	d.servers["a"].Kill()
	d.servers["c"].Kill()
	d.start(1, config).Expect("v", "GET", keyOn(t, "k", config, "b"))
}

func TestShardsThatRestrictTheRecord(t *testing.T) {
	t.Parallel()
	for rules, recorded := range map[string]bool{"~user:* ~cart:* ~any +@all": false, "~* +@all -@scripting -client": true} {
		d := newDeployment(t, "ab")
		for _, server := range d.servers {
			server.Text(strings.Fields("ACL SETUSER app on >pw " + rules)...)
		}
		c := d.start(1, strings.ReplaceAll(d.shards("ab"), "redis://", "redis://app:pw@"))
		writeNumbered(t, c, 50)
		c.Expect("50", "DBSIZE")
		c.Expect("OK", "FLUSHALL")
		if got := d.phase("a") == placement.Stable; got != recorded {
			t.Errorf("%s: the shard has a record: %t", rules, got)
		}
		d.run("check", 0, "resharding needs EVAL")
	}
}

func TestToolsFindOtherDatabasesWithoutINFO(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	c := d.start(1, d.shards("ab"))
	c.Expect("OK", "SELECT", "2")
	writeNumbered(t, c, 100)
	for _, server := range d.servers {
		server.Text("ACL", "SETUSER", "default", "-@dangerous")
	}
	d.run("detect", 0, "murmur3, tags {}: 100 of 100")
	runAll(t, d.servers["b"].Client(), [][]string{{"SELECT", "15"}, {"SET", keyOn(t, "k", d.config, "a"), "v"}})
	d.run("check", 1, "in database 15")
}

func TestAShardThatIsAnotherKindOfServer(t *testing.T) {
	t.Parallel()
	for want, url := range map[string]string{
		"is a node of a Redis Cluster": testserver.StartRedis(t, "cluster-enabled yes", "cluster-port "+testserver.Port(testserver.FreeAddr(t))).URL(),
		"is a Sentinel": testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
			if args[0] == "ROLE" {
				conn.WriteRaw([]byte("*2\r\n$8\r\nsentinel\r\n*0\r\n"))
			}
			return args[0] == "ROLE"
		}).URL(),
	} {
		d := &deployment{t: t}
		d.start(1, "shards: ['"+url+"']").Expect("-ERR ..."+want+"...", "GET", "k")
		d.run("check", 1, want)
	}
}

func TestCheckRepairsStrays(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	c := d.start(1, d.shards("abc"))
	writeNumbered(t, c, 300)
	d.run("check", 0, "No problem found")

	lone, big, shadowed := keyOn(t, "\x1b[2J", d.config, "a"), keyOn(t, "big", d.config, "c"), keyOn(t, "both", d.config, "a")
	c.Expect("OK", "SET", shadowed, "the owner's")
	runAll(t, d.servers["b"].Client(), [][]string{
		{"SET", lone, "stray", "EX", "9000"}, {"SET", shadowed, "stale"}, {"SELECT", "2"}, {"SETRANGE", big, "2000000", "x"},
	})
	d.run("check", 1, `stray: "\x1b[2J`, "3 of ")
	d.run("check --repair", 1, "1 strays remain")
	c.Expect("[stray the owner's]", "MGET", lone, shadowed)
	c.Expect("8...", "PTTL", lone)
	d.run("check --repair --delete-shadowed --json", 0, `"repaired": 1`)
	c.Expect("302", "DBSIZE")
	c.Expect("OK", "SELECT", "2")
	c.Expect("2000001", "STRLEN", big)
	c.Expect("-1", "TTL", big)
	d.run("compare --stored", 0, "302 keys on 3 shards")

	d.servers["c"].Kill()
	d.run("check", 1, `problem: shard "c"`)
}

func TestAssignedSlotsAreSharedAndKept(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	c := d.start(2, "placement: {scheme: slots}\n"+strings.Replace(d.shards("ab"), "weight: 1", "slots: 0-99", 1))
	c.Expect("-CLUSTERDOWN...", "SET", "foo", "v")
	c.Expect("-ERR Slot 99 is already busy", "CLUSTER", "ADDSLOTS", "100", "99")
	c.Expect("OK", "CLUSTER", "ADDSLOTSRANGE", "100", "16383")
	c.Expect("OK", "SET", "foo", "v")
	other := d.proxies[0].Client()
	testserver.Eventually(t, "the other proxy follows", func() bool { return other.Text("GET", "foo") == "v" })
	d.servers["b"].Client().Expect("v", "GET", "foo") // slot 12182
	d.run("reshard", 0, "nothing to move")
}

func TestLocate(t *testing.T) {
	t.Parallel()
	args := []string{"locate", "-c", (&deployment{t: t}).configFile("placement: {scheme: slots}\nshards: [low=redis://h1, high=redis://h2]")}
	const want = "1\thigh\n0\tlow\n" // foo is in slot 12182, and bar in 5061
	for input, more := range map[string][]string{"": {"foo", "bar"}, "\ufefffoo\r\nbar": nil, "666F6f\n626172\n": {"--hex"}} {
		if result := testserver.RunRingside(t, input, append(args, more...)...); result.Stdout != want {
			t.Errorf("with %q: %+v", input, result)
		}
	}
}
