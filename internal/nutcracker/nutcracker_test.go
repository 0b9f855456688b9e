package nutcracker

import (
	"strings"
	"testing"
)

const pools = `
cache:
  listen: 0.0.0.0:22121
  hash: murmur
  hash_tag: "{}"
  distribution: modula
  auto_eject_hosts: true
  redis: true
  redis_db: 2
  timeout: 400
  servers:
   - 10.0.0.1:6379:1 one
   - ::1:6380:3
locked:
  listen: /run/nutcracker.sock 0666
  redis: true
  redis_auth: 0123/@
  redis_db: 4
  client_connections: 50
  preconnect: true
  servers:
   - /run/redis.sock:2
`

func convert(text, pool string) (string, error) {
	imported, err := Import([]byte(text), pool, resolveTestHost)
	if err != nil {
		return "", err
	}
	return imported.Text()
}

func TestImport(t *testing.T) {
	for pool, wants := range map[string][]string{
		"cache": {"# Not carried over: auto_eject_hosts, because", `
listen: 0.0.0.0:22121
allow_unauthenticated: true
timeout: 400ms
placement:
  scheme: twemproxy-modula
  hash: murmur
  tags: '{}'
shards:
  - name: one
    url: redis://10.0.0.1:6379/2
  - url: redis://[::1]:6380/2
    weight: 3
`},
		"locked": {"Not carried over: preconnect", "sends SELECT before AUTH", "the socket's mode 0666", `
listen: unix:///run/nutcracker.sock
placement:
  scheme: twemproxy-ketama
  hash: fnv1a_64
  tags: none
shards:
  - url: unix://:0123%2F%40@/run/redis.sock
    weight: 2
users:
  - name: default
    password: 0123/@
limits:
  clients: 50
`},
	} {
		for _, text := range []string{pools, "\ufeff" + strings.ReplaceAll(pools, "\n", "\r\n")} {
			got, err := convert(text, pool)
			for _, want := range wants {
				if !strings.Contains(got, want) {
					t.Errorf("%s: error %v; want %s\nin\n%s", pool, err, want, got)
				}
			}
		}
	}
}

func TestHiddenPasswords(t *testing.T) {
	imported, _ := Import([]byte(pools), "locked", resolveTestHost)
	imported.HidePasswords()
	if text, err := imported.Text(); err != nil || strings.Contains(text, "0123") {
		t.Errorf("error %v in\n%s", err, text)
	}
}

func TestRefusals(t *testing.T) {
	if _, err := convert(pools, ""); err == nil || !strings.Contains(err.Error(), `its pools are "cache", "locked"; choose one with --pool`) {
		t.Errorf("got %v", err)
	}
	for _, c := range [][3]string{
		{"redis: true", "redis: false", "memcached"},
		{"modula", "random", "no placement to take over"},
		{"murmur", "sha1", `no hash "sha1"`},
		{"hash_tag", "hashtag", "line 5: twemproxy 0.5 has no such setting"},
		{`"{}"`, "{}", "put it in quotes"},
		{"6379:1", "6379", "line 12 is not a server"},
		{"::1:6380:3", "10.0.0.1:6379:1 two", "lines 12 and 13 name one server"},
		{"400", "0.4s", "write a whole number"},
	} {
		if _, err := convert(strings.Replace(pools, c[0], c[1], 1), "cache"); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s: got %v, want %s", c[1], err, c[2])
		}
	}
}

func TestErrorsDoNotQuoteAMisplacedPassword(t *testing.T) {
	for line := range strings.Lines(pools) {
		for _, mistake := range []string{line + "       redis_auth secret\n", line + "   - redis://:secret@host:6379\n"} {
			for _, pool := range []string{"cache", "locked"} {
				if _, err := convert(strings.Replace(pools, line, mistake, 1), pool); err != nil && strings.Contains(err.Error(), "secret") {
					t.Errorf("with %q: %v", mistake, err)
				}
			}
		}
	}
}

func FuzzImport(f *testing.F) {
	f.Add(pools)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := convert(text, "cache"); err == nil && !strings.Contains(got, "scheme: twemproxy-") {
			t.Errorf("no scheme in\n%s", got)
		}
	})
}
