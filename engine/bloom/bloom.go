// Package bloom is a scalable Bloom filter: when one layer is full it adds a larger one
// with half the error rate, so that the layers' rates sum to about the rate asked for.
//
// Hashes and sizes are those of Redis's own filter, so that one can move between the two.
package bloom

import (
	"bytes"
	"errors"
	"math"
	"slices"

	"github.com/ringside-proxy/ringside/engine/internal/murmur2"
)

// Limits of a filter.
const (
	MaxCapacity  = 1 << 30
	MaxExpansion = 32768
	MaxBytes     = 512 << 20
	maxLayers    = 1024
	maxHashes    = 2048
)

// Reasons why a filter cannot be made or take another item.
var (
	ErrFull     = errors.New("non scaling filter is full")
	ErrTooLarge = errors.New("filter would exceed its size limit")
	ErrDamaged  = errors.New("damaged Bloom filter")
)

// Options describe a new filter.
type Options struct {
	ErrorRate float64 // of false positives, above 0 and below 1
	Capacity  int64   // of the first layer, from 1 to MaxCapacity
	Expansion int64   // each layer's capacity over the last one's, up to MaxExpansion; 0 never adds a layer
}

// DefaultOptions describe the filter that BF.ADD creates.
var DefaultOptions = Options{ErrorRate: 0.01, Capacity: 100, Expansion: 2}

// Filter is a set that may wrongly claim to hold an item, and never wrongly denies one.
type Filter struct {
	expansion int64
	layers    []Layer
	bytes     int
}

// Layer is one plain filter of the chain.
type Layer struct {
	Bits        []byte
	ErrorRate   float64
	BitsPerItem float64
	Capacity    uint64
	Items       uint64
	Hashes      uint64
}

// New returns an empty filter.
func New(options Options) (*Filter, error) {
	f := &Filter{expansion: options.Expansion}
	if f.expansion > 0 {
		options.ErrorRate /= 2
	}
	if err := f.addLayer(uint64(options.Capacity), options.ErrorRate); err != nil {
		return nil, err
	}
	return f, nil
}

// FromLayers returns the filter made of layers, which it keeps and which need not be trusted.
func FromLayers(layers []Layer, expansion uint64) (*Filter, error) {
	if len(layers) == 0 || len(layers) > maxLayers || expansion > MaxExpansion {
		return nil, ErrDamaged
	}
	f := &Filter{expansion: int64(expansion), layers: layers}
	for _, l := range layers {
		sound := l.ErrorRate > 0 && l.ErrorRate < 1 && l.Hashes > 0 && l.Hashes <= maxHashes &&
			len(l.Bits) > 0 && l.Capacity > 0 && l.Capacity < math.MaxInt64/MaxExpansion && l.Items <= l.Capacity
		if !sound {
			return nil, ErrDamaged
		}
		f.bytes += len(l.Bits)
	}
	return f, nil
}

// Layers returns the filter's own layers, oldest first.
func (f *Filter) Layers() []Layer { return f.layers }

func (f *Filter) addLayer(capacity uint64, errorRate float64) error {
	const ln2, ln2Squared = 0.693147180559945, 0.480453013918201 // to the digits that Redis uses
	perItem := -math.Log(errorRate) / ln2Squared
	size := math.Ceil(max(math.Floor(float64(capacity)*perItem), 1)/64) * 8
	if float64(f.bytes)+size > MaxBytes || len(f.layers) == maxLayers {
		return ErrTooLarge
	}
	f.layers = append(f.layers, Layer{
		Bits: make([]byte, int(size)), ErrorRate: errorRate, BitsPerItem: perItem,
		Capacity: capacity, Hashes: uint64(math.Ceil(ln2 * perItem)),
	})
	f.bytes += int(size)
	return nil
}

func hashes(item []byte) (h1, h2 uint64) {
	h1 = murmur2.Sum64(item, 0xc6a4a7935bd1e995)
	return h1, murmur2.Sum64(item, h1)
}

// position returns the byte and bit of an item's i-th hash.
func (l *Layer) position(h1, h2, i uint64) (uint64, byte) {
	bit := (h1 + i*h2) % (uint64(len(l.Bits)) * 8)
	return bit / 8, 1 << (bit % 8)
}

func (l *Layer) contains(h1, h2 uint64) bool {
	for i := range l.Hashes {
		if index, mask := l.position(h1, h2, i); l.Bits[index]&mask == 0 {
			return false
		}
	}
	return true
}

func (f *Filter) contains(h1, h2 uint64) bool {
	for i := len(f.layers) - 1; i >= 0; i-- {
		if f.layers[i].contains(h1, h2) {
			return true
		}
	}
	return false
}

// Contains reports whether the item may have been added.
func (f *Filter) Contains(item []byte) bool { return f.contains(hashes(item)) }

// Add adds an item and reports whether it is certainly new.
func (f *Filter) Add(item []byte) (bool, error) {
	h1, h2 := hashes(item)
	if f.contains(h1, h2) {
		return false, nil
	}
	if last := f.layers[len(f.layers)-1]; last.Items >= last.Capacity {
		if f.expansion == 0 {
			return false, ErrFull
		}
		if err := f.addLayer(last.Capacity*uint64(f.expansion), last.ErrorRate/2); err != nil {
			return false, err
		}
	}
	last := &f.layers[len(f.layers)-1]
	for i := range last.Hashes {
		index, mask := last.position(h1, h2, i)
		last.Bits[index] |= mask
	}
	last.Items++
	return true, nil
}

// Info is what BF.INFO reports beside the size.
type Info struct{ Capacity, Layers, Items, Expansion int64 }

// Info describes the filter.
func (f *Filter) Info() Info {
	info := Info{Layers: int64(len(f.layers)), Expansion: f.expansion}
	for _, l := range f.layers {
		info.Capacity += int64(l.Capacity)
		info.Items += int64(l.Items)
	}
	return info
}

// Size estimates the bytes of memory that the filter holds.
func (f *Filter) Size() int {
	const filterOverhead, layerOverhead = 48, 64
	return filterOverhead + layerOverhead*len(f.layers) + f.bytes
}

// Clone returns a copy that shares nothing with f.
func (f *Filter) Clone() *Filter {
	clone := *f
	clone.layers = slices.Clone(f.layers)
	for i := range clone.layers {
		clone.layers[i].Bits = bytes.Clone(clone.layers[i].Bits)
	}
	return &clone
}
