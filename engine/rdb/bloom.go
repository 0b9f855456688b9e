package rdb

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/engine/bloom"
)

// A module's value starts with a 64-bit ID: nine six-bit letters that name the
// type, then ten bits of version. Each field after it has a tag, and a zero
// tag ends the value. Bloom filters use the type and fields of RedisBloom.
const (
	moduleAlphabet    = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	moduleVersionBits = 10

	tagEnd      = 0
	tagUnsigned = 2
	tagDouble   = 4
	tagString   = 5

	bloomTypeName = "MBbloom--"
	bloomVersion  = 4

	bloomExactSize  = 1 // layers are not rounded up to a power of two
	bloomHash64     = 4
	bloomNonScaling = 8
)

func moduleName(id uint64) string {
	var name [9]byte
	for i := range name {
		name[i] = moduleAlphabet[id>>(58-6*i)&63]
	}
	return string(name[:])
}

func bloomID() (id uint64) {
	for _, letter := range bloomTypeName {
		id = id<<6 | uint64(strings.IndexRune(moduleAlphabet, letter))
	}
	return id<<moduleVersionBits | bloomVersion
}

func (r *Reader) startModuleValue() Kind {
	if id := r.length(); id != bloomID() {
		version := strconv.FormatUint(id&(1<<moduleVersionBits-1), 10)
		r.fail(unsupported("module type " + moduleName(id) + " version " + version))
	}
	return KindBloom
}

// tagged consumes a field's tag and returns the input that holds the field.
func (r *Reader) tagged(tag uint64) *input {
	if r.length() != tag {
		r.fail(bloom.ErrDamaged)
	}
	return &r.input
}

// ReadBloom reads a Bloom filter.
func (r *Reader) ReadBloom() (*bloom.Filter, error) {
	unsigned := func() uint64 { return r.tagged(tagUnsigned).length() }
	float := func() float64 { return r.tagged(tagDouble).float() }
	_, count, options, expansion := unsigned(), unsigned(), unsigned(), unsigned()
	if options&bloomHash64 == 0 {
		r.fail(unsupported("a Bloom filter with 32-bit hashes"))
	}
	if options&bloomNonScaling != 0 {
		expansion = 0
	}
	var layers []bloom.Layer
	for ; count > 0 && r.err == nil; count-- {
		layer := bloom.Layer{Capacity: unsigned(), ErrorRate: float(), Hashes: unsigned(), BitsPerItem: float()}
		bits, exponent := unsigned(), unsigned()
		layer.Bits = bytes.Clone(r.tagged(tagString).string())
		layer.Items = unsigned()
		if bits != 8*uint64(len(layer.Bits)) || exponent != 0 && bits != 1<<exponent {
			r.fail(bloom.ErrDamaged)
		}
		layers = append(layers, layer)
	}
	r.tagged(tagEnd)
	filter, err := bloom.FromLayers(layers, expansion)
	return filter, r.Fail(err)
}

// AppendBloom appends a Bloom filter. Its long strings go through appendString, which does what AppendString does.
func AppendBloom(out []byte, filter *bloom.Filter, appendString func(out, s []byte) []byte) []byte {
	unsigned := func(values ...uint64) {
		for _, n := range values {
			out = AppendLength(append(out, tagUnsigned), n)
		}
	}
	info := filter.Info()
	options := uint64(bloomExactSize | bloomHash64)
	if info.Expansion == 0 {
		options |= bloomNonScaling
	}
	out = AppendLength(out, bloomID())
	unsigned(uint64(info.Items), uint64(info.Layers), options, uint64(info.Expansion))
	for _, layer := range filter.Layers() {
		unsigned(layer.Capacity)
		out = AppendScore(append(out, tagDouble), layer.ErrorRate)
		unsigned(layer.Hashes)
		out = AppendScore(append(out, tagDouble), layer.BitsPerItem)
		unsigned(8*uint64(len(layer.Bits)), 0)
		out = appendString(append(out, tagString), layer.Bits)
		unsigned(layer.Items)
	}
	return append(out, tagEnd)
}
