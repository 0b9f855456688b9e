package coverage

import (
	"slices"

	"github.com/ringside-proxy/ringside/ring"
)

// buildSiblings returns a control sample: the tag of each key, with the last byte
// in which it differs from the next key's tag taken from that tag. Siblings have
// the structure of the keys, but no shard list has filtered them. A gap that they
// show too is caused by the hash function.
func buildSiblings(r *ring.Ring, keys [][]byte) [][]byte {
	siblings := make([][]byte, len(keys))
	for i, key := range keys {
		tag, other := r.Tag(key), r.Tag(keys[(i+1)%len(keys)])
		siblings[i] = slices.Clone(tag)
		for offset := 1; offset <= min(len(tag), len(other)); offset++ {
			if b := other[len(other)-offset]; b != tag[len(tag)-offset] {
				siblings[i][len(tag)-offset] = b
				break
			}
		}
	}
	return siblings
}

// placeSiblings returns the siblings of all unpinned keys, by the position that owns each.
func placeSiblings(r *ring.Ring, db int, keysByShard [][][]byte) [][][]byte {
	siblingsByShard := make([][][]byte, len(keysByShard))
	for _, sibling := range buildSiblings(r, slices.Concat(selectDistinctTags(r, db, keysByShard)...)) {
		position := r.Locate(db, sibling)
		siblingsByShard[position] = append(siblingsByShard[position], sibling)
	}
	return siblingsByShard
}
