package ring

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/spaolacci/murmur3"
)

// The schemes that other packages treat specially.
const (
	DefaultScheme = "murmur3"
	SlotScheme    = "slots"
)

const pointsPerWeight = 160

// Scheme describes one way of placing keys.
type Scheme struct {
	Name string
	// Hashes lists the choices of hash, the default first. Most have none.
	Hashes []string
	// Tags is the default of Spec.Tags.
	Tags string
	// Weighted is false if the only weights are 1 and 0.
	Weighted bool
	// DefaultWeight is the weight of a shard that is given none.
	DefaultWeight int
	// Jedis is true if shards can be Positional.
	Jedis bool
	// Twemproxy is true if the Spec can have UnsignedChar.
	Twemproxy bool
	// ByPosition is true if only the order of the shards matters, not their names.
	ByPosition bool

	unordered bool
	tagRule   func(open, end byte) tagRule
	build     func(*Ring)
}

var (
	jedisHashes     = []string{"murmur", "md5"}
	twemproxyHashes = []string{"fnv1a_64", "fnv1_64", "fnv1a_32", "fnv1_32", "one_at_a_time", "md5", "crc32a", "crc32", "crc16", "murmur", "hsieh", "jenkins"}
)

// Schemes returns every scheme, the default first.
func Schemes() []Scheme {
	return []Scheme{
		{Name: DefaultScheme, Tags: braces, Weighted: true, DefaultWeight: 1, unordered: true, tagRule: standardTag, build: buildMurmur3},
		{Name: SlotScheme, Tags: braces, Weighted: true, DefaultWeight: 1, ByPosition: true, tagRule: standardTag, build: buildSlots},
		{Name: "jedis", Hashes: jedisHashes, Tags: NoTags, Weighted: true, DefaultWeight: 1, Jedis: true, tagRule: jedisTag, build: buildJedis(false)},
		{Name: "jedis-2.9", Hashes: jedisHashes, Tags: NoTags, Weighted: true, DefaultWeight: 1, Jedis: true, tagRule: jedisTag, build: buildJedis(true)},
		{Name: "twemproxy-ketama", Hashes: twemproxyHashes, Tags: NoTags, Weighted: true, DefaultWeight: 1, Twemproxy: true, unordered: true, tagRule: standardTag, build: buildTwemproxyKetama},
		{Name: "twemproxy-modula", Hashes: twemproxyHashes, Tags: NoTags, Weighted: true, DefaultWeight: 1, Twemproxy: true, unordered: true, tagRule: standardTag, build: buildTwemproxyModula},
		{Name: "go-redis", Tags: braces, DefaultWeight: 1, unordered: true, tagRule: standardTag, build: buildGoRedis},
		{Name: "ruby-4", Tags: braces, DefaultWeight: 1, tagRule: rubyTag, build: buildRuby(crc32.ChecksumIEEE)},
		{Name: "ruby-5", Tags: braces, DefaultWeight: 1, tagRule: rubyTag, build: buildRuby(md5BigEndian)},
		{Name: "phpredis", Tags: braces, DefaultWeight: 1, ByPosition: true, tagRule: phpredisTag, build: buildPhpredis},
		{Name: "phpredis-consistent", Tags: braces, DefaultWeight: 1, tagRule: phpredisTag, build: buildPhpredisConsistent},
		{Name: "predis", Tags: braces, Weighted: true, DefaultWeight: 100, tagRule: standardTag, build: buildPredis},
		{Name: "predis-ketama", Tags: braces, Weighted: true, DefaultWeight: 100, tagRule: standardTag, build: buildPredisKetama},
	}
}

// LookupScheme returns the scheme of a name.
func LookupScheme(name string) (Scheme, bool) {
	for _, scheme := range Schemes() {
		if scheme.Name == name {
			return scheme, true
		}
	}
	return Scheme{}, false
}

func schemeNames() (names []string) {
	for _, scheme := range Schemes() {
		names = append(names, scheme.Name)
	}
	return names
}

// member is a shard that has a weight.
type member struct {
	Shard
	position int
}

func members(shards []Shard) (list []member, totalWeight int) {
	for i, shard := range shards {
		if shard.Weight > 0 {
			list = append(list, member{shard, i})
			totalWeight += shard.Weight
		}
	}
	return list, totalWeight
}

// labels appends the points of the labels prefix+0 to prefix+(count-1).
func (m member) labels(points []point, prefix string, count int, hash hashFunc) []point {
	label := append(make([]byte, 0, len(prefix)+20), prefix...)
	for n := range count {
		points = append(points, point{hash(strconv.AppendInt(label, int64(n), 10)), m.position})
	}
	return points
}

// ketamaLabels appends four points for each label, the words of its MD5 digest.
// Labels are cut to longest bytes.
func (m member) ketamaLabels(points []point, count, longest int) []point {
	for n := range count {
		label := m.identity() + "-" + strconv.Itoa(n)
		digest := md5.Sum([]byte(label[:min(len(label), longest)]))
		for word := range slices.Chunk(digest[:], 4) {
			points = append(points, point{uint64(binary.LittleEndian.Uint32(word)) << 32, m.position})
		}
	}
	return points
}

// circleOf collects each member's points. Of equal points the first member's wins.
func circleOf(list []member, add func(member, []point) []point) *circle {
	var points []point
	for _, m := range list {
		points = add(m, points)
	}
	return newCircle(points)
}

// lastFirst orders members for the schemes where a later shard wins a shared point.
func lastFirst(shards []Shard) ([]member, int) {
	list, total := members(shards)
	slices.Reverse(list)
	return list, total
}

func buildMurmur3(r *Ring) {
	list, _ := members(r.spec.Shards)
	slices.SortFunc(list, func(a, b member) int { return strings.Compare(a.identity(), b.identity()) })
	r.hash = murmur3.Sum64
	r.circle = circleOf(list, func(m member, points []point) []point {
		return m.labels(points, m.identity()+"*", pointsPerWeight*m.Weight, r.hash)
	})
}

func buildJedis(weightInLabel bool) func(*Ring) {
	return func(r *Ring) {
		r.hash = jedisMurmur
		if r.spec.Hash == "md5" {
			r.hash = widen(md5LittleEndian)
		}
		list, _ := lastFirst(r.spec.Shards)
		r.circle = circleOf(list, func(m member, points []point) []point {
			prefix := m.identity() + "*"
			if m.Positional {
				prefix = "SHARD-" + strconv.Itoa(r.spec.GetHashedPosition(m.position)) + "-NODE-"
			} else if weightInLabel {
				prefix += strconv.Itoa(m.Weight)
			}
			return m.labels(points, prefix, pointsPerWeight*m.Weight, r.hash)
		})
	}
}

// twemproxyMembers orders servers as twemproxy does.
func twemproxyMembers(shards []Shard) ([]member, int) {
	list, total := members(shards)
	slices.SortFunc(list, func(a, b member) int { return CompareTwemproxyOrder(a.Shard, b.Shard) })
	return list, total
}

// CompareTwemproxyOrder compares two shards by the length of their identities, then by bytes.
func CompareTwemproxyOrder(a, b Shard) int {
	return cmp.Or(len(a.identity())-len(b.identity()), strings.Compare(a.identity(), b.identity()))
}

func buildTwemproxyKetama(r *Ring) {
	const longestLabel = 272
	list, total := twemproxyMembers(r.spec.Shards)
	r.hash = widen(twemproxyHash(r.spec.Hash, r.spec.UnsignedChar))
	r.circle = circleOf(list, func(m member, points []point) []point {
		// Each conversion is a rounding that twemproxy does; none may be fused.
		share := float32(float32(m.Weight) / float32(total))
		count := float32(float32(float32(share*pointsPerWeight)/4) * float32(len(list)))
		return m.ketamaLabels(points, int(float32(float64(count)+1e-10)), longestLabel)
	})
	if r.spec.Hash == "crc32" {
		r.circle.limit = 0x7FFF << 32
	}
}

func buildTwemproxyModula(r *Ring) {
	list, total := twemproxyMembers(r.spec.Shards)
	hash, shift := twemproxyHash(r.spec.Hash, r.spec.UnsignedChar), bits.LeadingZeros64(uint64(total))
	r.hash = func(key []byte) uint64 { return uint64(hash(key)) % uint64(total) << shift }
	end := uint64(0)
	r.circle = circleOf(list, func(m member, points []point) []point {
		end += uint64(m.Weight)
		return append(points, point{end<<shift - 1, m.position})
	})
	r.circle.limit = end<<shift - 1
}

func buildGoRedis(r *Ring) {
	list, _ := members(r.spec.Shards)
	r.hash = xxhash.Sum64
	for _, m := range list {
		r.rendezvous = append(r.rendezvous, contender{xxhash.Sum64String(m.identity()), m.position})
	}
}

func buildRuby(labelHash func([]byte) uint32) func(*Ring) {
	return func(r *Ring) {
		list, _ := lastFirst(r.spec.Shards)
		r.hash = complement(crc32.ChecksumIEEE)
		r.circle = circleOf(list, func(m member, points []point) []point {
			return m.labels(points, m.identity()+":", pointsPerWeight, complement(labelHash))
		})
	}
}

// buildPhpredis divides the hashes into equal ranges: shard i has those for
// which hash * N / 0xFFFFFFFF is i.
func buildPhpredis(r *Ring) {
	list, _ := members(r.spec.Shards)
	r.hash = widen(crc32.ChecksumIEEE)
	count := uint64(len(list))
	r.circle = circleOf(list, func(m member, points []point) []point {
		next := uint64(len(points) + 1)
		if next == count {
			return append(points, point{math.MaxUint64, m.position})
		}
		return append(points, point{(next*math.MaxUint32+count-1)/count<<32 - 1, m.position})
	})
}

func buildPhpredisConsistent(r *Ring) {
	list, _ := members(r.spec.Shards)
	r.hash = complement(crc32.ChecksumIEEE)
	r.circle = circleOf(list, func(m member, points []point) []point { return m.ketamaLabels(points, 40, math.MaxInt) })
}

func predisRatio(m member, count, totalWeight int) float64 {
	return float64(float64(m.Weight) / float64(totalWeight) * float64(count))
}

func buildPredis(r *Ring) {
	list, total := lastFirst(r.spec.Shards)
	r.hash = complement(crc32.ChecksumIEEE)
	r.circle = circleOf(list, func(m member, points []point) []point {
		return m.labels(points, m.identity()+":", int(math.Round(predisRatio(m, len(list), total)*128)), r.hash)
	})
}

func buildPredisKetama(r *Ring) {
	list, total := lastFirst(r.spec.Shards)
	r.hash = widen(md5LittleEndian)
	r.circle = circleOf(list, func(m member, points []point) []point {
		return m.ketamaLabels(points, int(predisRatio(m, len(list), total)*40), math.MaxInt)
	})
}
