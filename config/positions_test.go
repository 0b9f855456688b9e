package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestPositionReplacesDeletedLines(t *testing.T) {
	const prefix = "placement: {scheme: jedis}\nshards: "
	emptied, err := Parse([]byte(prefix + "[redis://a, {url: 'redis://b', weight: 0}, redis://c, redis://d]"))
	if err != nil {
		t.Fatal(err)
	}
	deleted, err := Parse([]byte(prefix + "[redis://a, {url: 'redis://c', position: 2}, redis://d]"))
	if err != nil {
		t.Fatal(err)
	}
	if deleted.RingSpec().Digest() != emptied.RingSpec().Digest() {
		t.Errorf("expected the placement %+v, got %+v", emptied.RingSpec().Compact(), deleted.RingSpec())
	}
	for text, expected := range map[string]string{
		prefix + "[{url: 'redis://a', position: 3}, {url: 'redis://b', position: 3}]": "shards[1].position: 3 is out of range",
		"shards: [{url: 'redis://a', position: 1}]":                                   "only a Jedis scheme",
	} {
		if _, err := Parse([]byte(text)); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: expected %q, got %v", text, expected, err)
		}
	}
}
