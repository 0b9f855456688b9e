package placement

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/ring"
)

const (
	pinScanCount = 5000
	// maxUnrecordedPinScans bounds the SCAN calls per database under
	// `placement.record: false`, where the search precedes every start.
	maxUnrecordedPinScans = 200
)

// validatePinnedKeys returns an error if a pinned key is on another shard than
// its pin's. A pin can cover a single key, such as a queue, so a sample is not
// enough: the search reads all keys of the other shards.
func validatePinnedKeys(cfg *config.Config, sites Sites, configured *ring.Ring) error {
	if len(configured.Spec().Pins) == 0 {
		return nil
	}
	return parallel.Each(sites, func(_ int, site Site) error {
		if site.Conn == nil {
			return nil
		}
		if err := validatePinnedKeysOfSite(cfg, site, configured); !backend.IsRefusal(err) {
			return Blame(site.Shard.Name, err)
		}
		return nil
	})
}

// validatePinnedKeysOfSite leaves site.Conn on database 0, where the record is written.
func validatePinnedKeysOfSite(cfg *config.Config, site Site, configured *ring.Ring) error {
	databases, err := inventory.Databases(site.Conn, cfg.AllDatabases())
	if err != nil {
		return err
	}
	for _, database := range databases {
		pattern := buildPinPattern(configured, database.Number, site.Shard.Name)
		if pattern == "" {
			continue
		}
		err := inventory.RunInDatabase(site.Conn, site.Shard, database.Number, func() error {
			return searchPinnedKeys(cfg, site, configured, database.Number, pattern)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func searchPinnedKeys(cfg *config.Config, site Site, configured *ring.Ring, db int, pattern string) error {
	scanner := inventory.Scanner{Match: pattern, Count: pinScanCount}
	for scanCount := 0; !scanner.Done() && (cfg.Placement.Record || scanCount < maxUnrecordedPinScans); scanCount++ {
		keys, err := scanner.Next(site.Conn)
		if err != nil {
			return err
		}
		for _, key := range keys {
			if owner := configured.Name(configured.Locate(db, key)); owner != site.Shard.Name && configured.IsPinned(db, key) {
				return fmt.Errorf("it has the key %s in database %d, which a pin assigns to shard %q, so the key would read as nil; "+
					"start once without that pin and then apply it with `ringside reshard`, or move the keys with `ringside check --repair`. %s",
					inventory.Quote(key), db, owner, guardOverrideAdvice)
			}
		}
	}
	return nil
}

// buildPinPattern returns one glob pattern that matches at least the keys of
// database db that are pinned to other shards than shard, or "" if there are none.
func buildPinPattern(configured *ring.Ring, db int, shard string) string {
	if position, pinned := configured.DatabasePin(db); pinned {
		if configured.Name(position) == shard {
			return ""
		}
		return "*"
	}
	var prefixes []string
	length := 0
	for _, pin := range configured.Spec().Pins {
		if pin.DB != nil || pin.Shard == shard {
			continue
		}
		if len(prefixes) == 0 || len(pin.Prefix) < length {
			length = len(pin.Prefix)
		}
		prefixes = append(prefixes, pin.Prefix)
	}
	if len(prefixes) == 0 {
		return ""
	}
	// Each index has a character class of the prefixes' bytes.
	var pattern strings.Builder
	for index := range length {
		var class []byte
		for _, prefix := range prefixes {
			if escaped := []byte{'\\', prefix[index]}; !bytes.Contains(class, escaped) {
				class = append(class, escaped...)
			}
		}
		fmt.Fprintf(&pattern, "[%s]", class)
	}
	return pattern.String() + "*"
}
