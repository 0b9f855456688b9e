package ring

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Limits on a Spec.
const (
	MaxShards = 4096
	MaxWeight = 1 << 20
	// MaxPoints bounds a ring, which has 160 points per unit of weight under
	// the murmur3 and Jedis schemes.
	MaxPoints = 1 << 23
	MaxPins   = 1024
)

// NoTags is the value of Spec.Tags that hashes every key whole.
const NoTags = "none"

// Spec describes a placement completely. Its JSON form is stored on the shards,
// so a field's name and meaning never change.
type Spec struct {
	// Scheme is one of Schemes; empty means murmur3.
	Scheme string `json:"scheme"`
	// Hash is one of the scheme's Hashes; empty means the first.
	Hash string `json:"hash,omitempty"`
	// Tags is the two bytes around a key's tag, or NoTags; empty means the
	// scheme's default.
	Tags string `json:"tags,omitempty"`
	// TagPattern replaces Tags: group 1 of its first match is the tag, as with
	// the pattern given to ShardedJedis.
	TagPattern string `json:"tag_pattern,omitempty"`
	// UnsignedChar hashes like a twemproxy built where C's char is unsigned,
	// as on Linux for ARM.
	UnsignedChar bool    `json:"unsigned_char,omitempty"`
	Shards       []Shard `json:"shards"`
	Pins         []Pin   `json:"pins,omitempty"`
}

// Shard is one member of a placement.
type Shard struct {
	Name string `json:"name"`
	// Weight 0 gives the shard no keys but pinned ones.
	Weight int `json:"weight"`
	// HashAs is hashed in place of Name.
	HashAs *string `json:"hash_as,omitempty"`
	// Positional makes a Jedis scheme hash the shard's position in the list,
	// as ShardedJedis does for a shard without a name.
	Positional bool `json:"positional,omitempty"`
	// Gap is added to a Positional shard's position, to count the shards before
	// it that Compact, or an edit of the config, has removed.
	Gap int `json:"gap,omitempty"`
	// Slots lists the shard's hash slots, as ParseSlots reads them. If no
	// shard has any, the slots are divided by weight.
	Slots string `json:"slots,omitempty"`
}

func (s Shard) identity() string {
	if s.HashAs != nil {
		return *s.HashAs
	}
	return s.Name
}

// Pin puts all keys with a prefix, or all keys of a database, on one shard. A
// database's pin comes before any prefix, and a longer prefix before a shorter.
type Pin struct {
	Prefix string `json:"prefix,omitempty"`
	DB     *int   `json:"db,omitempty"`
	Shard  string `json:"shard"`
}

// Names returns the shards' names by position.
func (s Spec) Names() []string {
	names := make([]string, len(s.Shards))
	for i, shard := range s.Shards {
		names[i] = shard.Name
	}
	return names
}

// Position returns the position of the named shard, or -1.
func (s Spec) Position(name string) int {
	return slices.IndexFunc(s.Shards, func(shard Shard) bool { return shard.Name == name })
}

// Positions is Position for every shard at once.
func (s Spec) Positions() map[string]int {
	positions := make(map[string]int, len(s.Shards))
	for i, shard := range s.Shards {
		positions[shard.Name] = i
	}
	return positions
}

// Compact returns the same placement without the shards that can hold no key.
func (s Spec) Compact() Spec {
	all := s.Shards
	s.Shards = nil
	for i, shard := range all {
		if shard.Weight > 0 || slices.ContainsFunc(s.Pins, func(pin Pin) bool { return pin.Shard == shard.Name }) {
			if shard.Positional {
				shard.Gap += i - len(s.Shards)
			}
			s.Shards = append(s.Shards, shard)
		}
	}
	return s
}

// Digest identifies the placement of a normalized Spec in 16 hex digits. Empty
// shards, and any order that plays no part in it, do not change the digest.
func (s Spec) Digest() string {
	s = s.Compact()
	if scheme, _ := LookupScheme(s.Scheme); scheme.unordered || len(s.Shards) > 0 && s.Shards[0].Slots != "" {
		slices.SortFunc(s.Shards, func(a, b Shard) int { return strings.Compare(a.Name, b.Name) })
	}
	s.Pins = slices.SortedFunc(slices.Values(s.Pins), func(a, b Pin) int {
		if a.DB != nil && b.DB != nil {
			return *a.DB - *b.DB
		}
		return strings.Compare(a.Prefix, b.Prefix)
	})
	text, _ := json.Marshal(s) // strings and numbers always encode
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// String names the scheme with its hash and tags.
func (s Spec) String() string {
	text := s.Scheme
	if s.Hash != "" {
		text += ", hash " + s.Hash
	}
	if s.UnsignedChar {
		text += ", unsigned char"
	}
	if s.TagPattern != "" {
		return fmt.Sprintf("%s, tag pattern %q", text, s.TagPattern)
	}
	return text + ", tags " + s.Tags
}

// Normalize checks a Spec and returns a copy with its defaults filled in. An
// error starts with the name of the setting at fault.
func (s Spec) Normalize() (Spec, error) {
	if s.Scheme == "" {
		s.Scheme = DefaultScheme
	}
	scheme, ok := LookupScheme(s.Scheme)
	if !ok {
		return s, fmt.Errorf("placement.scheme: %q is not a scheme; use one of %s", s.Scheme, strings.Join(schemeNames(), ", "))
	}
	s.Shards, s.Pins = slices.Clone(s.Shards), slices.Clone(s.Pins)
	for _, check := range []func(Scheme) error{s.normalizeHash, s.normalizeTags, s.checkShards, s.normalizeSlots, s.checkPins} {
		if err := check(scheme); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s *Spec) normalizeHash(scheme Scheme) error {
	switch {
	case s.UnsignedChar && !scheme.Twemproxy:
		return errors.New("placement.unsigned_char: only the twemproxy schemes have this setting; remove it")
	case len(scheme.Hashes) == 0 && s.Hash != "":
		return fmt.Errorf("placement.hash: the scheme %s has no choice of hash; remove the setting", s.Scheme)
	case len(scheme.Hashes) == 0:
	case s.Hash == "":
		s.Hash = scheme.Hashes[0]
	case !slices.Contains(scheme.Hashes, s.Hash):
		return fmt.Errorf("placement.hash: the scheme %s has no hash %q; use one of %s", s.Scheme, s.Hash, strings.Join(scheme.Hashes, ", "))
	}
	return nil
}

func (s *Spec) normalizeTags(scheme Scheme) error {
	if s.Scheme == SlotScheme && (s.TagPattern != "" || s.Tags != "" && s.Tags != braces) {
		return errors.New(`placement.tags: hash slots always use the tags "{}"; remove the setting`)
	}
	if s.TagPattern != "" {
		if s.Tags != "" {
			return errors.New("placement.tag_pattern: it replaces placement.tags; set only one of them")
		}
		_, err := compileTagPattern(s.TagPattern)
		return err
	}
	if s.Tags == "" {
		s.Tags = scheme.Tags
	}
	if s.Tags != NoTags && (len(s.Tags) != 2 || !utf8.ValidString(s.Tags)) {
		return fmt.Errorf(`placement.tags: %q is not two bytes; write the pair in quotes, as in "{}", or none`, s.Tags)
	}
	return nil
}

func (s *Spec) checkShards(scheme Scheme) error {
	if len(s.Shards) == 0 || len(s.Shards) > MaxShards {
		return fmt.Errorf("shards: there are %d; list from 1 to %d", len(s.Shards), MaxShards)
	}
	names, identities, total := map[string]int{}, map[string]int{}, 0
	for i, shard := range s.Shards {
		if other, taken := names[shard.Name]; taken {
			return fmt.Errorf("shards[%d].name: %q is also the name of shards[%d]; give each shard a name of its own", i, shard.Name, other)
		}
		names[shard.Name] = i
		if !shard.Positional {
			if other, taken := identities[shard.identity()]; taken {
				return fmt.Errorf("shards[%d].hash_as: shards[%d] is also hashed as %q; set a different hash_as on one", i, other, shard.identity())
			}
			identities[shard.identity()] = i
		}
		switch {
		case shard.Name == "" || !utf8.ValidString(shard.Name+shard.identity()):
			return fmt.Errorf("shards[%d].name: a shard needs a name in UTF-8", i)
		case shard.Weight < 0 || shard.Weight > MaxWeight:
			return fmt.Errorf("shards[%d].weight: %d is out of range; use 0 to %d", i, shard.Weight, MaxWeight)
		case shard.Weight > 1 && !scheme.Weighted:
			return fmt.Errorf("shards[%d].weight: the scheme %s has no weights; use 1, or 0 to empty the shard", i, s.Scheme)
		case shard.Positional && (!scheme.Jedis || shard.HashAs != nil):
			return fmt.Errorf("shards[%d].positional: only a Jedis scheme hashes positions, and then not hash_as; remove one", i)
		}
		total += shard.Weight
	}
	if total == 0 {
		return errors.New("shards: every weight is 0; give at least one shard a weight")
	}
	if (scheme.Jedis || s.Scheme == DefaultScheme) && total > MaxPoints/pointsPerWeight {
		return fmt.Errorf("shards: the weights add up to %d; scale them down to a sum of %d or less", total, MaxPoints/pointsPerWeight)
	}
	return nil
}

func (s *Spec) normalizeSlots(Scheme) error {
	listed := slices.IndexFunc(s.Shards, func(shard Shard) bool { return shard.Slots != "" })
	if listed < 0 {
		return nil
	}
	if s.Scheme != SlotScheme {
		return fmt.Errorf("shards[%d].slots: slots need `placement.scheme: slots`; set that or remove them", listed)
	}
	table, err := slotTable(s.Shards)
	if err == nil {
		s.setSlots(table)
	}
	return err
}

func (s *Spec) checkPins(Scheme) error {
	if len(s.Pins) > MaxPins {
		return fmt.Errorf("placement.pins: there are %d; list at most %d", len(s.Pins), MaxPins)
	}
	for i, pin := range s.Pins {
		same := func(other Pin) bool {
			return other.Prefix == pin.Prefix && (pin.DB == nil || *other.DB == *pin.DB)
		}
		switch {
		case (pin.Prefix == "") == (pin.DB == nil):
			return fmt.Errorf("placement.pins[%d]: give either a prefix or a db", i)
		case !utf8.ValidString(pin.Prefix):
			return fmt.Errorf("placement.pins[%d].prefix: it is not UTF-8; pin a shorter prefix that is", i)
		case pin.DB != nil && *pin.DB < 0:
			return fmt.Errorf("placement.pins[%d].db: %d is negative; databases count from 0", i, *pin.DB)
		case s.Position(pin.Shard) < 0:
			return fmt.Errorf("placement.pins[%d].shard: no shard is named %q; use a name from shards", i, pin.Shard)
		case slices.ContainsFunc(s.Pins[:i], same):
			return fmt.Errorf("placement.pins[%d]: an earlier pin covers the same keys; remove one", i)
		}
	}
	return nil
}
