package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestReleasedConfigsKeepTheirMeaning(t *testing.T) {
	t.Setenv("FIXTURE_PASSWORD", "environment-secret")
	paths, err := filepath.Glob("../testdata/release-*/configs/*.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, path := range paths {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			t.Chdir(filepath.Dir(path))
			cfg, err := Load(name, nil)
			if err != nil {
				t.Fatal(err)
			}
			cfg.Warnings = nil
			actual, err := json.Marshal(struct {
				Config          *Config
				PlacementDigest string
			}{cfg, cfg.RingSpec().Digest()})
			if err != nil {
				t.Fatal(err)
			}
			expected, err := os.ReadFile(strings.TrimSuffix(name, ".yaml") + ".json")
			if err != nil {
				t.Fatal(err)
			}
			expectJSONSubset(t, "", expected, actual)
		})
	}
}

// expectJSONSubset compares two values, but lets objects in actual have fields that were added after the release.
func expectJSONSubset(t *testing.T, path string, expected, actual json.RawMessage) {
	t.Helper()
	var expectedFields, actualFields map[string]json.RawMessage
	var expectedItems, actualItems []json.RawMessage
	switch {
	case json.Unmarshal(expected, &expectedFields) == nil && json.Unmarshal(actual, &actualFields) == nil && len(expectedFields) > 0:
		for name, field := range expectedFields {
			expectJSONSubset(t, path+"."+name, field, actualFields[name])
		}
	case json.Unmarshal(expected, &expectedItems) == nil && json.Unmarshal(actual, &actualItems) == nil && len(expectedItems) == len(actualItems):
		for i, item := range expectedItems {
			expectJSONSubset(t, path+"."+strconv.Itoa(i), item, actualItems[i])
		}
	case string(expected) != string(actual):
		t.Errorf("%s is %s, expected %s", path, actual, expected)
	}
}
