package proxy

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/stats"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

const twoUsers = `users:
  - {name: default, password: secret}
  - {name: app, password: hunter2, rules: "~app:* %R~shared:* &news +@all -del"}
`

func TestLoggingIn(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, twoUsers)
	play(t, r.client(), `
		GET k => -NOAUTH Authentication required.
		NOSUCH => -NOAUTH...
		HELLO 3 => -NOAUTH...
		AUTH wrong => -WRONGPASS...
		AUTH nobody secret => -WRONGPASS...
		HELLO 3 AUTH app hunter2 => [server redis ...]
		ACL WHOAMI => app
		RESET => RESET
		PING => -NOAUTH...
		AUTH secret => OK
		SET k `+strings.Repeat("v", 100<<10)+` => OK`)
	stranger := r.client()
	stranger.Write("*2\r\n$4\r\nAUTH\r\n$100000\r\n")
	stranger.ExpectNext("-ERR Protocol error...")
	overEmbedded(t, twoUsers+"limits: {auth_timeout: 50ms}").client().ExpectClosed()
}

func TestRulesHoldEverywhere(t *testing.T) {
	t.Parallel()
	r := overRedis(t, twoUsers+relaxed)
	play(t, r.client(), "AUTH secret => OK\nMSET secret 1 shared:x 2 other 3 => OK")
	play(t, r.client(), `
		AUTH app hunter2 => OK
		GET secret => -NOPERM...key
		MGET shared:x secret => -NOPERM...key
		SET shared:x 1 => -NOPERM...key
		DEL app:x => -NOPERM User app has no permissions to run the 'del' command
		COPY secret app:x => -NOPERM...key
		SUNIONSTORE app:x secret other => -NOPERM...key
		GEORADIUS app:g 0 0 1 km STORE app:x STORE secret => -NOPERM...key
		KEYS * => [shared:x]
		SCAN 0 COUNT 100 => [0 [shared:x]]
		RANDOMKEY => shared:x
		SORT app:x BY sec* => -NOPERM...
		EVAL return 0 => -NOPERM...'eval'...
		MONITOR => -NOPERM...
		FLUSHALL => -NOPERM...
		CLIENT TRACKING ON BCAST => -NOPERM...
		PSUBSCRIBE * => -NOPERM...channel
		PUBLISH news hi => 0
		MULTI => OK
		SET app:x 1 => QUEUED
		GET secret => -NOPERM...key
		EXEC => -EXECABORT...
		GET app:x => nil`)
}

func TestReloadAppliesToConnectedClients(t *testing.T) {
	t.Parallel()
	shards := shardList("embedded", "embedded")
	r := startReady(t, shards+twoUsers)
	admin, app := r.client(), r.client()
	play(t, admin, "AUTH secret => OK\nSET k v => OK")
	play(t, app, "AUTH app hunter2 => OK")
	if err := r.Reload(r.parse(shards+"users: [{name: default, password: x, rules: +nosuch}]", r.Config().DataDir)); err == nil {
		t.Error("an invalid rule was accepted")
	}
	admin.Expect("OK", "SET", "k", "w")
	r.reload(shards + `users: [{name: default, password: new, rules: "~* +@read"}]`)
	play(t, admin, "GET k => w\nSET k x => -NOPERM...")
	app.ExpectClosed()
}

func TestRateLimitsHoldAcrossWorkersAndKeepTransactionsWhole(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, `rate_limits: [{per: ip, rate: 0.001, burst: 5, prefix: "hot", class: write}]`)
	first, second := r.client(), r.client()
	play(t, first, "INCR hot => 1\nINCR hot => 2")
	play(t, second, `
		INCR hot => 3
		INCR hot => 4
		MULTI => OK
		INCR hot => QUEUED
		INCR hot => -ERR rate limit of 0.001 commands a second per ip exceeded; retry in ... ms
		EXEC => -EXECABORT...
		GET hot => 4
		INCR cold => 1`)
	r.client().Expect("-ERR rate limit...", "INCR", "hot")
}

func TestRateLimitCanDelay(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "rate_limits: [{per: client, rate: 100, burst: 1, action: delay}]")
	c := r.client()
	c.Write(strings.Repeat("INCR n\r\n", 20))
	for i := range 20 {
		c.ExpectNext(fmt.Sprint(i + 1))
	}
	if r.Snapshot().Events[stats.RateDelayed] == 0 {
		t.Error("nothing was delayed")
	}
}

func TestMutualTLSOnBothSides(t *testing.T) {
	t.Parallel()
	authority, stranger := testserver.NewAuthority(t), testserver.NewAuthority(t)
	shard := testserver.StartRedisWith(t, testserver.Options{TLS: authority})
	pair, own := authority.Issue("first"), authority.Issue("proxy")
	shardTLS := func(ca string) string {
		return shardList(shard.URL()) + fmt.Sprintf("shard_tls: {ca: %q, cert: %q, key: %q}\n", ca, own.CertFile, own.KeyFile)
	}
	r := startReady(t, shardTLS(authority.File)+fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}", pair.CertFile, pair.KeyFile, authority.File))
	c, big := testserver.DialTLS(t, r.addr, authority.ClientConfig("app")), strings.Repeat("x", 3<<20)
	c.Expect("OK", "SET", "k", big)
	if c.Text("GET", "k") != big {
		t.Error("a large value was damaged")
	}
	if _, err := testserver.DialTLS(t, r.addr, authority.ClientConfig("")).Try("PING"); err == nil {
		t.Error("a client without a certificate was served")
	}

	renewed := authority.Issue("second")
	for from, to := range map[string]string{renewed.CertFile: pair.CertFile, renewed.KeyFile: pair.KeyFile} {
		if err := os.Rename(from, to); err != nil {
			t.Fatal(err)
		}
	}
	wantsRenewed := authority.ClientConfig("app")
	wantsRenewed.ServerName = "second"
	testserver.DialTLS(t, r.addr, wantsRenewed).Expect("PONG", "PING")

	distrustful := start(t, shardTLS(stranger.File)+unrecorded)
	eventuallyReplies(t, distrustful.client(), "-...certificate...", "GET", "k")
}
