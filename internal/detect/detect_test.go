package detect

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/ring"
)

func load(t *testing.T, text string) (*config.Config, *ring.Ring) {
	t.Helper()
	cfg, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	r, _ := ring.New(cfg.RingSpec())
	return cfg, r
}

func keysLike(count int, formats ...string) (keys [][]byte) {
	for i := range count {
		keys = append(keys, fmt.Appendf(nil, formats[i%len(formats)], i*7919))
	}
	return keys
}

// detectAgain stores keys by one config, and detects from the shards of another.
func detectAgain(t *testing.T, written, given string, keys [][]byte) (string, error) {
	t.Helper()
	truthConfig, truth := load(t, written)
	cfg, _ := load(t, given)
	samples := make([]Sample, len(cfg.Shards))
	for _, key := range keys {
		url := truthConfig.Shards[truth.Locate(0, key)].Endpoint.String()
		if i := slices.IndexFunc(cfg.Shards, func(s config.Shard) bool { return s.Endpoint.String() == url }); i >= 0 {
			samples[i].Keys, samples[i].Size = append(samples[i].Keys, key), samples[i].Size+1
		}
	}
	found, err := Detect(cfg, samples).Draft(cfg, true)
	if err != nil {
		return "", err
	}
	text, err := found.Text()
	if err != nil {
		t.Fatal(err)
	}
	detectedConfig, detected := load(t, text)
	for _, key := range slices.Concat(keys, keysLike(500, "unseen-%d")) {
		if got, want := detectedConfig.Shards[detected.Locate(0, key)].Endpoint.String(), truthConfig.Shards[truth.Locate(0, key)].Endpoint.String(); got != want {
			t.Fatalf("%q is on %s, but this config says %s:\n%s", key, want, got, text)
		}
	}
	return text, nil
}

const (
	listed   = "\nshards: [redis://h1, redis://h2, redis://h3, redis://h4]"
	shuffled = "\nshards: [redis://h3, redis://h1, redis://h4, redis://h2]"
	named    = "\nshards: [a=redis://h1, b=redis://h2, c=redis://h3]"
	weighted = "\nshards: [{url: 'redis://h1', weight: 3}, redis://h2, {url: 'redis://h3', weight: 2}, redis://h4]"
)

func TestFindsEveryScheme(t *testing.T) {
	keys := keysLike(600, "user:%d", "{%d}:cart")
	for _, scheme := range ring.Schemes() {
		for i, hash := range append([]string{""}, scheme.Hashes[min(1, len(scheme.Hashes)):]...) {
			placement := fmt.Sprintf("placement: {scheme: %s, hash: '%s'}", scheme.Name, hash)
			if i%2 == 1 {
				placement = strings.Replace(placement, "}", ", tags: '{}'}", 1)
			}
			if _, err := detectAgain(t, placement+listed, shuffled, keys); err != nil {
				t.Errorf("%s: %v", placement, err)
			}
		}
	}
}

func TestFindsTheDetails(t *testing.T) {
	plain := keysLike(3000, "user:%d")
	for _, c := range []struct {
		written, given string
		keys           [][]byte
		want           string
	}{
		{"placement: {scheme: jedis}" + listed, shuffled, plain, "in the order that the keys show"},
		{"placement: {scheme: jedis}" + listed, listed, plain, "`tags` is a guess"},
		{"placement: {scheme: jedis}" + weighted, shuffled, plain, "weights were inferred"},
		{"placement: {scheme: twemproxy-ketama}" + weighted, weighted, plain, "weight: 3"},
		{"placement: {scheme: jedis-2.9}" + named, named, plain, "scheme: jedis-2.9"},
		{"placement: {scheme: jedis}\nshards: [redis://h2, redis://h3, redis://h1]", named, plain, "positional: true"},
		{"placement: {scheme: twemproxy-ketama, tags: '::'}" + named, named, keysLike(500, "a:%d:b"), `tags: '::'`},
		{"placement: {scheme: twemproxy-modula, unsigned_char: true}" + named, named, keysLike(500, "é%d"), "unsigned_char: true"},
	} {
		if text, err := detectAgain(t, c.written, c.given, c.keys); err != nil || !strings.Contains(text, c.want) {
			t.Errorf("%s: want %q, got %v\n%s", c.written, c.want, err, text)
		}
	}
}

func TestSaysWhenThereIsNoAnswer(t *testing.T) {
	for _, c := range []struct {
		written, given string
		keys           int
		want           string
	}{
		{named, listed, 900, "no placement fits"},
		{listed, listed, 2, "would place others differently"},
		{listed, listed, 16, "could be luck"},
		{"shards: [redis://h1]", named, 900, "never sharded"},
		{listed, listed, 0, "hold no keys"},
	} {
		if text, err := detectAgain(t, c.written, c.given, keysLike(c.keys, "k%d")); !strings.Contains(fmt.Sprint(text, err), c.want) {
			t.Errorf("want %q, got %s%v", c.want, text, err)
		}
	}
}
