package placement

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/ring"
)

func specOf(names ...string) ring.Spec {
	var spec ring.Spec
	for _, name := range names {
		spec.Shards = append(spec.Shards, ring.Shard{Name: name, Weight: 1})
	}
	spec, _ = spec.Normalize()
	return spec
}

func recordAt(epoch uint64, phase Phase, edits ...func(*Record)) *Record {
	r := Record{Deployment: "0123456789abcdef", Epoch: epoch, Phase: phase, Current: specOf("a", "b")}
	r.Identities = map[string]Identity{"a": {Endpoints: []string{"url"}}, "b": {Endpoints: []string{"url"}}, "c": {Endpoints: []string{"url"}}}
	if phase != Stable {
		r.Other = new(specOf("a", "b", "c"))
	}
	if phase == Switch {
		r.Current, r.Other = *r.Other, new(r.Current)
		r.Layout++
	}
	for _, edit := range edits {
		edit(&r)
	}
	return r.Stamped()
}

func elsewhere(r *Record) { r.Deployment = "fedcba9876543210" }

func on(shard string, record *Record) Reading {
	return Reading{Header: record.Header(shard), Record: record, Endpoint: "url"}
}

func FuzzParseRecord(f *testing.F) {
	whole := recordAt(7, Hold).Encode("a")
	if record, header, err := ParseRecord(whole); err != nil || header != recordAt(7, Hold).Header("a") || !slices.Equal(record.Members(), []string{"a", "b", "c"}) {
		f.Fatalf("read back as %+v, %+v, %v", record, header, err)
	}
	for _, damaged := range []string{"x", whole[:len(whole)-1], whole[:headerLength], strings.Replace(whole, format, "ringside2", 1), strings.Replace(whole, `"c"`, `"d"`, 1)} {
		if _, _, err := ParseRecord(damaged); !errors.Is(err, ErrUnreadable) {
			f.Errorf("%q: got %v", damaged, err)
		}
	}
	f.Add(whole)
	f.Fuzz(func(t *testing.T, text string) {
		if record, header, _ := ParseRecord(text); record != nil && header.String()+string(record.body) != text {
			t.Errorf("%q was read as something else", text)
		}
	})
}

func TestAdmits(t *testing.T) {
	for _, c := range []struct {
		view, stored *Record
		want         bool
	}{
		{recordAt(1, Stable), recordAt(1, Stable), true},
		{recordAt(2, Copy), recordAt(1, Stable), true},
		{recordAt(3, Hold), recordAt(2, Copy), true},
		{recordAt(1, Stable), recordAt(2, Copy), false},
		{recordAt(2, Copy), recordAt(3, Hold), false},
		{recordAt(5, Switch), recordAt(4, Sealed), false},
		{recordAt(8, Rollback), recordAt(7, Hold), false},
		{recordAt(1, Stable), recordAt(1, Stable, elsewhere), false},
	} {
		if view := c.view.Header("a"); view.Admits(c.stored.Header("a")) != c.want || view.Admits(c.stored.Header("b")) || view.Admits(Header{}) {
			t.Errorf("a view of %s on a shard at %s: want %t", c.view.Phase, c.stored.Phase, c.want)
		}
	}
}

func TestNewestAndBehind(t *testing.T) {
	old, latest, foreign := recordAt(1, Stable), recordAt(6, Switch), recordAt(9, Stable, elsewhere)
	sealed, lost := recordAt(5, Sealed), Reading{Endpoint: "url"}
	for name, c := range map[string]struct {
		readings Readings
		newest   *Record
		behind   string
	}{
		"none":                      {Readings{"a": {}}, nil, ""},
		"lost and lagging":          {Readings{"a": on("a", sealed), "b": on("b", latest), "c": lost}, latest, "a c"},
		"restored, and a wrong URL": {Readings{"a": on("a", old), "b": on("b", latest), "c": {Endpoint: "other"}}, latest, ""},
		"unreachable":               {Readings{"a": on("a", old), "b": {Err: errors.New("refused")}}, old, ""},
		"lost during a copy":        {Readings{"a": on("a", recordAt(2, Copy)), "b": {}}, recordAt(2, Copy), ""},
		"lost, with URLs swapped":   {Readings{"a": on("b", old), "b": {}}, old, ""},
		"outvoted":                  {Readings{"a": on("a", latest), "b": on("b", latest), "c": on("a", foreign)}, latest, ""},
		"tied":                      {Readings{"a": on("a", old), "b": on("b", foreign)}, nil, ""},
	} {
		newest, _ := c.readings.Newest()
		if (newest == nil) != (c.newest == nil) || newest != nil && newest.stamp != c.newest.stamp {
			t.Errorf("%s: the newest is %+v", name, newest)
		} else if newest != nil && strings.Join(c.readings.Behind(newest), " ") != c.behind {
			t.Errorf("%s: behind are %v, want %s", name, c.readings.Behind(newest), c.behind)
		}
	}
}

func TestSpreading(t *testing.T) {
	ended, ending := recordAt(8, Stable), recordAt(7, Rollback)
	for name, c := range map[string]struct {
		b, c Reading
		want bool
	}{
		"everywhere":                {on("b", ended), on("c", ended), false},
		"a member lags":             {on("b", ending), on("c", ended), true},
		"a member has lost it":      {Reading{Endpoint: "url"}, Reading{}, true},
		"one that leaves lags":      {on("b", ended), on("c", ending), true},
		"one left long ago":         {on("b", ended), on("c", recordAt(1, Stable)), false},
		"a new shard":               {on("b", ended), Reading{}, false},
		"a member is dead":          {Reading{Err: errors.New("refused")}, Reading{}, false},
		"another deployment's copy": {on("b", ended), on("c", recordAt(2, Copy, elsewhere)), false},
	} {
		if got := (Readings{"a": on("a", ended), "b": c.b, "c": c.c}).Spreading(ended); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if (Readings{"a": on("a", ending), "b": on("b", recordAt(6, Hold))}).Spreading(ending) {
		t.Error("a record that needs a rescue is waited for")
	}
}

func TestGuardThresholds(t *testing.T) {
	for a, want := range map[audit]bool{
		{sampled: 2, strays: 2}: false, {sampled: 1000, strays: 50}: false, {sampled: 1000, strays: 51}: true,
		{sampled: 4, strays: 3}: true, {sampled: 25000, strays: 250, orphans: 250}: true,
	} {
		if a.failed() != want {
			t.Errorf("%d strays of %d: want failure %t", a.strays, a.sampled, want)
		}
	}
}
