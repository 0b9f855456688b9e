package glob

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestAgreesWithRedis(t *testing.T) {
	redis, random := testserver.StartRedis(t).Client(), rand.New(rand.NewPCG(1, 1))
	text := func(alphabet string, longest int) string {
		letters := make([]byte, 1+random.IntN(longest))
		for i := range letters {
			letters[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(letters)
	}
	for range 150 {
		redis.Do("SET", text(`aabbc-]^\*`, 3), "")
	}
	keys := redis.Do("KEYS", "*").Strings()
	for range 2000 {
		pattern := text(`abc**?[[]]^-\`, 7)
		matches := redis.Do("KEYS", pattern).Strings()
		for _, key := range keys {
			if got := Match([]byte(pattern), []byte(key)); got != slices.Contains(matches, key) {
				t.Fatalf("Match(%q, %q) is %v", pattern, key, got)
			}
		}
	}
}

func TestManyStarsDoNotBacktrack(t *testing.T) {
	if Match([]byte(strings.Repeat("a*", 500)+"b"), []byte(strings.Repeat("a", 5000))) {
		t.Fatal("matched")
	}
}

func FuzzMatch(f *testing.F) {
	f.Add(`h[^a-e\]]?l*\`, "hxllo")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		if Match([]byte(pattern), []byte(text)) && !Match([]byte("*"+pattern), []byte("x"+text)) {
			t.Fatal("a leading star has spoilt a match")
		}
		var quoted []byte
		for _, c := range []byte(text) {
			quoted = append(quoted, '\\', c)
		}
		if !Match(quoted, []byte(text)) {
			t.Fatal("a quoted text does not match itself")
		}
	})
}
