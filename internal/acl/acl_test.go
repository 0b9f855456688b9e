package acl

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func check(u *User, call string) string {
	args := bytes.Fields([]byte(call))
	return u.Check(command.Lookup(args), args)
}

func TestRulesAgreeWithRedis(t *testing.T) {
	redis := testserver.StartRedis(t).Client()
	calls := []string{
		"GET app:1", "GET other", "SET app:1 v", "SET in:1 v", "SET out:1 v", "SET out:1 v GET", "DEL app:1 other", "COPY in:1 out:1", "COPY out:1 in:1",
		"LPUSH out:1 v", "LPOP out:1", "EXISTS out:1", "PING", "CONFIG GET x", "CONFIG SET x y", "ZUNIONSTORE out:1 2 in:1 app:1",
		"XREAD STREAMS in:1 other 0 0", "PUBLISH news x", "PUBLISH gossip x", "SUBSCRIBE news gossip", "PSUBSCRIBE n*", "PSUBSCRIBE ne*",
		"INCR app:1", "SELECT 0", "SELECT 1", "MGET app:1 in:1", "BITFIELD in:1 SET u8 0 1", "SORT in:1 STORE out:1",
	}
	for _, rules := range []string{
		"~* &* +@all", "allkeys allchannels allcommands -@write +set", "~app:* +@read +@write -del", "%R~in:* %W~out:* ~app:* &n* +@all",
		"~* +config|get +@pubsub &news", "~* +@all -config +ping", "~* +@all resetkeys ~app:* nocommands +GET",
		"%R~app:* %W~app:* +@all", "+select|0 +ping", "+select|0 +select|1 -@connection", "+select|0 -select +SELECT|1 -get", "+select +select|0",
		"+get ~app:* (+set ~out:*)", "+@all ~app:* (+@all ~in:*) ( %R~in:* %W~out:* +copy )", "(+publish &news) (+@pubsub &gossip &n*) ()",
		"+ping (+get ~*) clearselectors (+set ~app:*) +get", "(+@all -@write allkeys) ~out:* +@write", "~(app:*) +get", "+get ~other (~* &* +@all)",
		"(+get ~*) reset on +ping", "(+select|1)",
	} {
		user, err := Parse("u", rules)
		if err != nil {
			t.Errorf("%q: %v", rules, err)
			continue
		}
		redis.Expect("OK", strings.Fields("ACL SETUSER u reset resetchannels on "+rules)...)
		for _, call := range calls {
			if want, got := redis.Text(strings.Fields("ACL DRYRUN u "+call)...), check(user, call); (want == "OK") != (got == "") {
				t.Errorf("%q under %q: Redis says %q, and we %q", call, rules, want, got)
			}
		}
	}
}

func TestRulesThatRedisRefusesAreRefused(t *testing.T) {
	redis := testserver.StartRedis(t).Client()
	for _, rules := range []string{
		"(+get", "+get)", "(+get (+set))", "(on)", "(>SECRET)", "(nopass)", "(reset)", "(clearselectors)", "(", "<SECRET", "!SECRET", "#SECRET",
		"-select|0", "+select|", "+config|SECRET", "+config|get|x", "+SECRET|0", "-SECRET", "+@SECRET", "%X~a", "SECRET",
	} {
		if reply := redis.Text(strings.Fields("ACL SETUSER u reset " + rules)...); reply == "OK" {
			t.Errorf("Redis accepts %q", rules)
		}
		if _, err := Parse("u", rules); err == nil || strings.Contains(strings.ToUpper(err.Error()), "SECRET") {
			t.Errorf("%q gave %v", rules, err)
		}
	}
}

func TestNoSelectorLendsItsReachToAnother(t *testing.T) {
	user, err := Parse("u", "~app:* &app +@all (~* &* +get +publish) (~log:* &log +keys +pubsub)")
	if err != nil {
		t.Fatal(err)
	}
	for call, allowed := range map[string]bool{
		"GET other": true, "FLUSHALL": false, "MONITOR": false, "SLOWLOG GET": false, "SORT app:1 BY w*": false, "SORT app:1": true,
		"CLIENT TRACKING on BCAST": false, "EVAL x 0": false, "SUBSCRIBE other": false, "PUBLISH other x": true,
	} {
		if got := check(user, call); (got == "") != allowed {
			t.Errorf("%s: %q", call, got)
		}
	}
	for name, listed := range map[string]bool{"app": true, "log": true, "other": false} {
		if user.Sees([]byte(name+":1")) != listed || user.Hears([]byte(name)) != listed {
			t.Errorf("%s should be listed: %v", name, listed)
		}
	}
	if user.SeesAllKeys() || user.Unrestricted() {
		t.Error("a selector that lists nothing has lifted the filter")
	}
}

func TestScriptsNeedTheirOwnPermission(t *testing.T) {
	for rules, allowed := range map[string]bool{
		Everything: true, "~app:* +@all": false, "~* &* +@all -flushall": false, "~app:* +@all +@scripting": true, "~app:* +eval": true, "~app:* +eval -@slow": false,
		"~app:* +@all (~app:* +@all)": false, "(~other +eval) ~app:* +@all": false, "(~app:* +eval)": true, "~app:* +eval|x": true, "~app:* +eval|y": false,
	} {
		user, _ := Parse("u", rules)
		if got := check(user, "EVAL x 1 app:1"); (got == "") != allowed {
			t.Errorf("%q: %q", rules, got)
		}
	}
}

func TestPasswords(t *testing.T) {
	table, err := NewTable([]config.User{
		{Name: "inline", Password: "abc"},
		{Name: "hashed", PasswordSHA256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
		{Name: "ruled", Rules: ">old >abc"},
		{Name: "removed", Rules: ">abd >abd >abc <abd"},
		{Name: "unhashed", Rules: ">abc !ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
		{Name: "off", Password: "abc", Rules: "off"},
	})
	if err != nil || table.Anonymous() != nil {
		t.Fatalf("error %v, or no password is needed", err)
	}
	for name, works := range map[string]bool{"inline": true, "hashed": true, "ruled": true, "removed": true, "unhashed": false, "off": false, "nobody": false} {
		if (table.Authenticate(name, []byte("abc")) != nil) != works || table.Authenticate(name, []byte("abd")) != nil {
			t.Errorf("%s: the right password should work: %v, and a wrong one never", name, works)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("on %RW~a* &b +@all -config|set >x <x (~b -get) #00 reset")
	f.Fuzz(func(t *testing.T, rules string) {
		if user, err := Parse("u", rules); err == nil && !strings.Contains(rules, "+") && !strings.Contains(strings.ToLower(rules), "allcommands") && check(user, "GET k") == "" {
			t.Errorf("%q grants no command, yet allows GET", rules)
		}
	})
}
