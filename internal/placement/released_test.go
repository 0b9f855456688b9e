package placement

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ringside-proxy/ringside/ring"
)

// recordFixture is the records that a release stored on one shard, in order.
type recordFixture struct {
	Shard string
	Keys  []string
	// Owners has the shard of each of Keys, by placement ("before" or "after") and database.
	Owners  map[string]map[int][]string
	Records []struct {
		Phase          Phase
		Epoch          uint64
		Current, Other string // keys of Owners
		Lost           []string
		Value          string
	}
}

func TestReleasedRecordsKeepTheirMeaning(t *testing.T) {
	paths, err := filepath.Glob("../../testdata/release-*/records/*.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			var fixture recordFixture
			if err := json.Unmarshal(text, &fixture); err != nil || len(fixture.Records) == 0 {
				t.Fatalf("no records: %v", err)
			}
			for _, expected := range fixture.Records {
				record, header, err := ParseRecord(expected.Value)
				if err != nil {
					t.Fatalf("epoch %d: %v", expected.Epoch, err)
				}
				if record.Phase != expected.Phase || record.Epoch != expected.Epoch || (record.Other == nil) != (expected.Other == "") ||
					!slices.Equal(record.Lost, expected.Lost) {
					t.Fatalf("%s was parsed as %+v", expected.Value, record)
				}
				// Proxies of both versions copy a record to a shard that lost it, and compare its header.
				if record.Encode(fixture.Shard) != expected.Value || record.Header(fixture.Shard) != header {
					t.Errorf("%s is encoded as %s", expected.Value, record.Encode(fixture.Shard))
				}
				expectOwners(t, record.Current, fixture.Keys, fixture.Owners[expected.Current])
				if record.Other != nil {
					expectOwners(t, *record.Other, fixture.Keys, fixture.Owners[expected.Other])
				}
			}
		})
	}
}

func expectOwners(t *testing.T, spec ring.Spec, keys []string, expectedByDatabase map[int][]string) {
	t.Helper()
	placement, err := ring.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	for db := range 2 {
		var owners []string
		for _, key := range keys {
			owners = append(owners, placement.Name(placement.Locate(db, []byte(key))))
		}
		if !slices.Equal(owners, expectedByDatabase[db]) {
			t.Errorf("%s, database %d: owners %v, expected %v", spec, db, owners, expectedByDatabase[db])
		}
	}
}
