package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ringside-proxy/ringside/ring"
)

const (
	defaultShardCount = 4
	maxPosition       = 1 << 20
)

func (d *document) finishShards() error {
	if len(d.ClusterURLs) > 0 {
		return d.finishCluster()
	}
	if d.ClusterURLs != nil && d.ShardList == nil {
		return errors.New("cluster: the list is empty; add the URL of a node, or remove the setting")
	}
	if d.ShardList != nil && len(d.ShardList) == 0 {
		return errors.New("shards: the list is empty; add a shard, or remove the setting to get embedded ones")
	}
	if d.DefaultShards = len(d.ShardList) == 0; d.DefaultShards {
		d.ShardList = slices.Repeat([]shardSettings{{URL: embeddedURL}}, defaultShardCount)
	}
	places, embedded := map[string]int{}, 0
	for i, settings := range d.ShardList {
		shard, err := d.shard(settings, fmt.Sprintf("shards[%d]", i), embedded)
		if err != nil {
			return err
		}
		shard.gap, err = d.computePositionGap(settings.Position)
		if err != nil {
			return err
		}
		place := shard.Endpoint.Location()
		if shard.Endpoint.Embedded {
			embedded++
		} else if other, taken := places[place]; taken {
			return fmt.Errorf("shards[%d].url: shards[%d] is also at %s; give each shard its own server or database", i, other, shard.Endpoint)
		}
		places[place] = i
		d.Shards = append(d.Shards, shard)
	}
	if embedded > 0 && embedded < len(d.Shards) && !d.SingleProxy {
		return errors.New("shards: an embedded shard belongs to one process, so other proxies of the remote shards could not reach it; set `single_proxy: true` if this is the only proxy")
	}
	return nil
}

// computePositionGap returns the gap of the next shard. A shard without a position follows the one before it.
func (d *document) computePositionGap(position *int) (int, error) {
	index := len(d.Shards)
	previousGap := 0
	if index > 0 {
		previousGap = d.Shards[index-1].gap
	}
	if position == nil {
		return previousGap, nil
	}
	if minimum := index + previousGap; *position < minimum || *position > maxPosition {
		return 0, fmt.Errorf("shards[%d].position: %d is out of range; positions increase along the list, so use %d to %d", index, *position, minimum, maxPosition)
	}
	return *position - index, nil
}

func (d *document) shard(settings shardSettings, setting string, embeddedBefore int) (Shard, error) {
	if settings.URL == "" {
		return Shard{}, fmt.Errorf("%s.url: it is missing; write a shard as {name: a, url: \"redis://redis-a:6379\"}, with one dash for both", setting)
	}
	endpoint, err := ParseEndpoint(settings.URL)
	if err != nil {
		return Shard{}, fmt.Errorf("%s.url: %w", setting, err)
	}
	password, err := d.secret(settings.Secret, setting+".password")
	if err != nil {
		return Shard{}, err
	}
	if password != "" {
		if strings.Contains(settings.URL, "@") && endpoint.User == "" && !strings.Contains(settings.URL, "://:") {
			endpoint.User, endpoint.Password = endpoint.Password, "" // the lone word before the @ was a user after all
		}
		if endpoint.Password != "" {
			return Shard{}, fmt.Errorf("%s.password: the URL has one too; keep one", setting)
		}
		endpoint.Password = password
	}
	shard := Shard{Endpoint: endpoint, Weight: 1, HashAs: settings.HashAs, positional: settings.Positional || settings.Position != nil}
	if settings.Weight != nil {
		shard.Weight, shard.Weighted = *settings.Weight, true
	}
	if settings.Slots != nil {
		shard.slots = cmp.Or(strings.Join(*settings.Slots, ","), "none")
	}
	switch {
	case settings.Name != nil && *settings.Name != "":
		shard.Name, shard.Named = *settings.Name, true
	case endpoint.Embedded:
		shard.Name = "embedded-" + strconv.Itoa(embeddedBefore)
	default:
		shard.Name = cmp.Or(endpoint.SentinelName, endpoint.Addresses[0])
	}
	if settings.Name != nil && !shard.Named && shard.HashAs == nil {
		shard.HashAs = settings.Name // to ShardedJedis the empty string is a name
	}
	if strings.ContainsFunc(shard.Name, unicode.IsControl) {
		return Shard{}, fmt.Errorf("%s.name: %q holds a control character; remove it", setting, shard.Name)
	}
	return shard, nil
}

func (d *document) finishCluster() error {
	if len(d.ShardList) > 0 {
		return errors.New("cluster: it replaces shards; set only one of them")
	}
	if p := d.Placement; len(p.Pins) > 0 || p.Hash+p.Tags+p.TagPattern != "" || p.Scheme != ring.DefaultScheme && p.Scheme != ring.SlotScheme {
		return errors.New("placement: a Redis Cluster places its own keys; remove the placement settings")
	}
	for i, text := range d.ClusterURLs {
		endpoint, err := ParseEndpoint(text)
		if err != nil {
			return fmt.Errorf("cluster[%d]: %w", i, err)
		}
		if endpoint.Network != "tcp" || endpoint.SentinelName != "" || endpoint.Database != 0 {
			return fmt.Errorf("cluster[%d]: a node of a Cluster is redis://host:port or rediss://host:port, with no database", i)
		}
		d.Cluster = append(d.Cluster, endpoint)
	}
	d.Placement.Scheme, d.Placement.Record = ring.SlotScheme, false
	return nil
}

func (d *document) finishPlacement() (err error) {
	if len(d.Cluster) > 0 {
		return nil
	}
	p := &d.Placement
	if len(p.SharedWith) > 0 {
		// A database has one record, and the other pools' keys would fail the start-up check.
		p.Record = false
		p.Guard = false
	}
	if strings.EqualFold(p.Tags, ring.NoTags) {
		p.Tags = ring.NoTags
	}
	spec := ring.Spec{
		Scheme: strings.ToLower(cmp.Or(p.Scheme, ring.DefaultScheme)), Hash: strings.ToLower(p.Hash),
		Tags: p.Tags, TagPattern: p.TagPattern, UnsignedChar: p.UnsignedChar,
	}
	spec.Shards = d.RingShards(spec.Scheme)
	for i, pin := range p.Pins {
		if pin.DB != nil && *pin.DB != 0 && !d.AllDatabases() {
			return fmt.Errorf("placement.pins[%d].db: clients can reach database %d only if every shard's URL uses database 0 and single_database is off; remove the pin or the URLs' databases", i, *pin.DB)
		}
		spec.Pins = append(spec.Pins, ring.Pin(pin))
	}
	if d.spec, err = spec.Normalize(); err != nil {
		return err
	}
	p.Scheme, p.Hash, p.Tags = d.spec.Scheme, d.spec.Hash, d.spec.Tags
	for i, shard := range d.spec.Shards {
		d.Shards[i].Weight = shard.Weight
	}
	return nil
}

// RingShards returns the shards as a scheme sees them. Each program that a
// scheme reproduces has its own default weight and its own name for a server.
func (c *Config) RingShards(schemeName string) []ring.Shard {
	scheme, _ := ring.LookupScheme(schemeName)
	shards := make([]ring.Shard, len(c.Shards))
	for i, shard := range c.Shards {
		shards[i] = ring.Shard{Name: shard.Name, Weight: shard.Weight, HashAs: shard.HashAs, Positional: shard.positional, Slots: shard.slots}
		if !shard.Weighted {
			shards[i].Weight = scheme.DefaultWeight
		}
		switch identity := shard.identity(schemeName); {
		case shard.HashAs != nil:
		case scheme.Jedis && (shard.positional || !shard.Named):
			shards[i].Positional = true
			shards[i].Gap = shard.gap
		case identity != shard.Name:
			shards[i].HashAs = &identity
		}
	}
	return shards
}

// identity returns the text that the scheme's original hashes for a shard.
func (s Shard) identity(scheme string) string {
	e := s.Endpoint
	if e.Embedded || e.SentinelName != "" {
		return s.Name
	}
	address := e.Addresses[0]
	switch {
	case strings.HasPrefix(scheme, "predis") || scheme == "phpredis-consistent":
		return address // these have no names, or ignore them
	case s.Named:
		return s.Name
	case strings.HasPrefix(scheme, "twemproxy") && e.Network == "unix":
		return address + ":"
	case strings.HasPrefix(scheme, "twemproxy"):
		return strings.NewReplacer("[", "", "]", "").Replace(strings.TrimSuffix(address, ":11211"))
	case scheme == "ruby-4" && e.Database == 0 && e.Network == "tcp":
		return e.String() + "/0"
	case strings.HasPrefix(scheme, "ruby"):
		return e.String()
	}
	return s.Name
}
