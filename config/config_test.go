package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func parse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	// Renamed into place, so that a watcher never sees it half written.
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
	return path
}

const sample = `
listen: [127.0.0.1:7000, "unix:///run/r.sock"]
admin: off
timeout: 1500ms
cross_shard: relaxed
placement:
  scheme: jedis
  pins: [{prefix: "Bull:", shard: Alpha}, {db: 0, shard: "redis-b:6379"}]
shards:
  - {name: Alpha, url: "redis://app:p%40ss@redis-a/3", weight: 2}
  - redis://redis-b
users:
  - {name: Alice, password: 0123}
rate_limits:
  - {per: client, rate: 10.5, class: "@Write"}
engine: {appendonly: true, maxmemory: 100mb}
limits: {client_buffer: 1.5MB}
`

func TestDefaults(t *testing.T) {
	cfg := parse(t, "# nothing\n")
	expect(t, "listen", cfg.Listen, []string{"127.0.0.1:6379"})
	expect(t, "shards", cfg.RingSpec().Names(), []string{"embedded-0", "embedded-1", "embedded-2", "embedded-3"})
	expect(t, "placement", cfg.Placement, Placement{Scheme: "murmur3", Tags: "{}", Record: true, Guard: true})
}

func TestSettings(t *testing.T) {
	cfg := parse(t, sample)
	expect(t, "admin", cfg.Admin, "")
	expect(t, "timeout", cfg.Timeout, 1500*time.Millisecond)
	expect(t, "endpoint", cfg.Shards[0].Endpoint, Endpoint{Network: "tcp", Addresses: []string{"redis-a:6379"}, User: "app", Password: "p@ss", Database: 3})
	expect(t, "its text", cfg.Shards[0].Endpoint.String(), "redis://redis-a:6379/3")
	expect(t, "an unnamed Jedis shard's position counts", cfg.RingSpec().Shards[1].Positional, true)
	expect(t, "pin", cfg.RingSpec().Pins[0].Prefix, "Bull:")
	expect(t, "users", cfg.Users, []User{{Name: "Alice", Password: "0123"}})
	expect(t, "rate limits", cfg.RateLimits, []RateLimit{{Per: PerClient, Class: "write", Rate: 10.5, Burst: 11, Action: Reject}})
	expect(t, "engine", cfg.Engine, map[string]string{"appendonly": "yes", "maxmemory": "100mb"})
	expect(t, "limits", [2]int{cfg.Limits.ClientBuffer, cfg.Limits.Clients}, [2]int{3 << 19, 20000})
}

func TestSpellingsOfOneFile(t *testing.T) {
	want := parse(t, sample)
	for name, text := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines":    "---\n" + strings.ReplaceAll(sample, "\n", "\n\n") + "---\n",
		"letter case":    strings.NewReplacer("timeout", "Timeout", "relaxed", "RELAXED", "jedis", "Jedis", "redis://", "REDIS://", "url", "URL").Replace(sample),
	} {
		expect(t, name, parse(t, text), want)
	}
	merged := parse(t, "shards:\n- &a {name: a, url: 'redis://a', weight: 3}\n- {<<: *a, name: b, url: 'redis://b'}")
	expect(t, "a merged weight", merged.Shards[1].Weight, 3)
}

func expectErrors(t *testing.T, wanted map[string]string) {
	t.Helper()
	for text, want := range wanted {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToUpper(err.Error()), "SECRET") {
			t.Errorf("%q: got %v\nwant %s", text, err, want)
		}
	}
}

func TestErrorsNameTheSettingAndTheFix(t *testing.T) {
	expectErrors(t, map[string]string{
		"timout: 2s":                             "timout (line 1): no such setting; did you mean timeout?",
		"limits:\n  nonsense:":                   "limits.nonsense (line 2): no such setting; use one of auth_timeout",
		"timeout: 5":                             `timeout (line 1): "5" is not valid; write a duration with its unit`,
		"timeout: 0s":                            "timeout: it must be more than 0",
		"timeout: 1s\nTIMEOUT: 2s":               "timeout (line 2): it is set twice",
		"workers: 1.9":                           "write a whole number",
		"limits: {memory: lots}":                 "write a size",
		"cross_shard: loose":                     "write one of strict, relaxed",
		"placement: {tags: {}}":                  "placement.tags (line 1): expected one value; if it starts with { or [, put it in quotes",
		"placement: {scheme: ketama}":            "placement.scheme: \"ketama\" is not a scheme; use one of murmur3",
		"placement: {hash: md5}":                 "has no choice of hash",
		"placement: {tag_pattern: 'a+'}":         "it has no group",
		"placement: {pins: [{db: 1, shard: z}]}": `placement.pins[0].shard: no shard is named "z"`,
		"shards: []":                             "the list is empty",
		"shards: [localhost:6379]":               "shards[0].url: not a shard's URL; write redis://",
		"shards: ['redis://u:SECRET/x@a']":       "shards[0].url: the URL is malformed; in a password",
		"shards: ['redis://u:SECRET']":           "needs a host and a port",
		"shards: ['redis://a?password=SECRET']":  "unknown or malformed option",
		"shards: [a=redis://a, a=redis://b]":     `shards[1].name: "a" is also the name of shards[0]`,
		"shards: [a=redis://a, b=redis://a]":     "shards[1].url: shards[0] is also at redis://a:6379",
		"shards: [redis://a, embedded]":          "set `single_proxy: true`",
		"shards: [{url: embedded, weight: 0}]":   "every weight is 0",
		"shards: [{url: embedded, slots: 1}]":    "slots need `placement.scheme: slots`",
		"placement: {scheme: slots}\nshards: [{url: embedded, slots: 1-9}, {url: embedded, slots: [9]}]": "slot 9 is already listed",
		"cluster: [redis://a]\nshards: [redis://b]":                                                      "set only one of them",
		"listen: 6379":                           "write host:port",
		"listen: ':6379'":                        "no password is required; add users",
		"admin: 0.0.0.0:9379":                    "set admin_token",
		"users: [{name: a}]":                     "the user has no password",
		"users: [{name: a, password:SECRET}]":    "no such setting",
		"users: [{name: a, password: *SECRET}]":  "put it in quotes",
		"users: [{name: a, password: [SECRET]}]": "expected one value",
		"tls: {cert: c.pem}":                     "set both",
		"workers: 1\n---\nworkers: 2":            "a second YAML document",
		"shards: &a [{<<: *a}]":                  "expected settings",
		"limits: &a {<<: *a}":                    "aliases make the file too large",
	})
}

func TestFlagsOverrideEnvironmentOverridesFile(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "r.yaml"), "workers: 1\ntimeout: 1s\ndata_dir: d\nlimits: {clients: 5}\nlisten: [127.0.0.1:1, 127.0.0.1:2]")
	t.Setenv("RINGSIDE_WORKERS", "2")
	t.Setenv("RINGSIDE_TIMEOUT", "3s")
	t.Setenv("RINGSIDE_LISTEN", "[::1]:3")
	t.Setenv("RINGSIDE_LIMITS_MEMORY", "1GB")
	t.Setenv("RINGSIDE_PLACEMENT_TAGS", "[]")
	t.Setenv("RINGSIDE_USERS", "[{name: default, password: 007}]")
	t.Setenv("RINGSIDE_SHARDS", "a=redis://a, b=redis+sentinel://s1,s2/main,redis://c")
	t.Setenv("RINGSIDE_SERVICE_HOST", "set by Kubernetes")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Int("workers", 0, "")
	flags.String("data-dir", "unused default", "")
	if err := flags.Parse([]string{"--workers=4"}); err != nil {
		t.Fatal(err)
	}
	cfg, err := Load(path, flags)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "numbers", []int{cfg.Workers, int(cfg.Timeout.Seconds()), cfg.Limits.Clients, cfg.Limits.Memory}, []int{4, 3, 5, 1 << 30})
	expect(t, "texts", append(cfg.Listen, cfg.DataDir, cfg.Placement.Tags, cfg.Users[0].Password), []string{"[::1]:3", "d", "[]", "007"})
	expect(t, "shards", cfg.RingSpec().Names(), []string{"a", "b", "c:6379"})
	expect(t, "sentinels", cfg.Shards[1].Endpoint.Addresses, []string{"s1:26379", "s2:26379"})

	t.Setenv("RINGSIDE_TIMEOUT", "3")
	if _, err := Load("", nil); err == nil || !strings.HasPrefix(err.Error(), "RINGSIDE_TIMEOUT: ") {
		t.Errorf("got %v", err)
	}
}

func TestSecretsFromFilesAndVariables(t *testing.T) {
	file := write(t, filepath.Join(t.TempDir(), "secret"), "\ufeff from file\r\n")
	t.Setenv("SOME_PASSWORD", "from variable")
	cfg := parse(t, "admin_token_file: "+file+"\nusers: [{name: a, password_file: "+file+"}]\nshards: [{url: 'redis://app@a', password_env: SOME_PASSWORD}]")
	expect(t, "secrets", []string{cfg.AdminToken, cfg.Users[0].Password, cfg.Shards[0].Endpoint.User, cfg.Shards[0].Endpoint.Password},
		[]string{"from file", " from file", "app", "from variable"})
}

func TestTwemproxyIdentities(t *testing.T) {
	cfg := parse(t, "placement: {scheme: twemproxy-ketama}\nshards: ['redis://cache:11211', 'unix:///r.sock', 'redis://[::1]:6380']")
	for i, want := range []string{"cache", "/r.sock:", "::1:6380"} {
		expect(t, "identity", *cfg.RingSpec().Shards[i].HashAs, want)
	}
}

func TestWatch(t *testing.T) {
	// Laid out as Kubernetes mounts a ConfigMap.
	dir, versions := t.TempDir(), 0
	secret := write(t, filepath.Join(dir, "secret"), "one")
	publish := func(text string) {
		versions++
		version := write(t, filepath.Join(dir, strings.Repeat("v", versions)), text)
		if err := os.Symlink(version, filepath.Join(dir, "next")); err != nil {
			t.Skip(err)
		} else if err := os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "r.yaml")); err != nil {
			t.Fatal(err)
		}
	}
	publish("admin_token: zero")
	current, err := Load(filepath.Join(dir, "r.yaml"), nil)
	if err != nil {
		t.Fatal(err)
	}
	publish("admin_token_file: " + secret) // before anything watches
	results := make(chan string, 1)
	go watch(t.Context(), 10*time.Millisecond, current, filepath.Join(dir, "r.yaml"), nil, func(cfg *Config, err error) {
		if err != nil {
			results <- err.Error()
		} else {
			results <- "token " + cfg.AdminToken
		}
	})
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, "token one"},
		{func() { write(t, secret, "two") }, "token two"},
		{func() { publish("") }, "the file is empty"},
		{func() { publish("admin_tokn: x") }, "did you mean admin_token?"},
		{func() { publish("admin_token_file: " + secret + "2") }, "admin_token_file: open"},
		{func() { write(t, secret+"2", "late") }, "token late"}, // a Secret that is mounted after its ConfigMap
		{func() { publish("admin_token: three") }, "token three"},
	} {
		step.change()
		select {
		case got := <-results:
			if !strings.Contains(got, step.want) {
				t.Fatalf("got %q, want %q", got, step.want)
			}
		case <-time.After(30 * time.Second):
			t.Fatalf("no reload; want %q", step.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "_file") {
			return
		}
		if cfg, err := Parse([]byte(text)); err == nil && (len(cfg.Shards) == 0) == (len(cfg.Cluster) == 0) {
			t.Error("a config needs either shards or a cluster")
		}
	})
}

func FuzzEndpointRoundTrip(f *testing.F) {
	for _, url := range []string{
		"rediss://u:p%2Fw@[::1]:7000/2", "unix://:pw@/run/r%20s.sock?db=4", "redis://pw@host", "embedded",
		"rediss+sentinel://:a@s1,s2:1/main/3?sentinel_password=b%26&sentinel_username=c&sentinel_tls=false",
	} {
		if _, err := ParseEndpoint(url); err != nil {
			f.Errorf("%s: %v", url, err)
		}
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		if first, err := ParseEndpoint(url); err == nil {
			second, _ := ParseEndpoint(first.URL())
			expect(t, first.URL(), second, first)
		}
	})
}
