package ring_test

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/ring"
)

// vectors are answers recorded from the programs that the schemes reproduce.
type vectors struct {
	KeysHex []string `json:"keys_hex"`
	Slots   []int
	Cases   []struct {
		Name   string
		Config json.RawMessage
		Expect []int
	}
}

func readVectors(t *testing.T, name string) (v vectors, keys [][]byte) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "testdata", "placement", name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &v); err != nil {
		t.Fatal(err)
	}
	for _, digits := range v.KeysHex {
		key, err := hex.DecodeString(digits)
		if err != nil {
			t.Fatal(err)
		}
		keys = append(keys, key)
	}
	return v, keys
}

func TestVectors(t *testing.T) {
	for _, program := range []string{"jedis", "twemproxy", "goredis", "ruby", "phpredis", "predis"} {
		v, keys := readVectors(t, program)
		if len(v.Cases) == 0 {
			t.Errorf("%s has no cases", program)
		}
		for _, c := range v.Cases {
			t.Run(program+"/"+c.Name, func(t *testing.T) {
				cfg, err := config.Parse(c.Config)
				if err != nil {
					t.Fatal(err)
				}
				r := build(t, cfg.RingSpec())
				for i, key := range keys {
					if got := r.Locate(0, key); got != c.Expect[i] {
						t.Fatalf("%q is on shard %d, want %d", key, got, c.Expect[i])
					}
				}
			})
		}
	}
}

func TestSlotVectors(t *testing.T) {
	v, keys := readVectors(t, "slots")
	for i, key := range keys {
		if got := ring.Slot(key); got != v.Slots[i] {
			t.Errorf("%q is in slot %d, want %d", key, got, v.Slots[i])
		}
	}
}

func build(t testing.TB, spec ring.Spec) *ring.Ring {
	t.Helper()
	r, err := ring.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return r
}
