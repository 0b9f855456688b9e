package command

import (
	"slices"
	"strings"
)

//go:generate go run ./generate -server 127.0.0.1:6379

// slot is an entry of the lookup table. head is the name's first eight bytes, in lower case.
type slot struct {
	head uint64
	spec *Spec
}

const slotBits = 11

var all, slots = index(slices.Concat(redisCommands, bloomCommands))

func index(commands []*Spec) ([]*Spec, *[1 << slotBits]slot) {
	var specs []*Spec
	table := new([1 << slotBits]slot)
	for _, spec := range commands {
		spec.complete()
		specs = append(append(specs, spec), spec.Subcommands...)
		head := headOf([]byte(spec.Name))
		i := firstSlot(head)
		for table[i].spec != nil {
			i = (i + 1) % uint64(len(table))
		}
		table[i] = slot{head, spec}
	}
	for id, spec := range specs {
		spec.ID = id
	}
	return specs, table
}

// complete fills in the fields that follow from the others.
func (s *Spec) complete() {
	s.ID = -1
	s.Route = routeOf(s)
	s.OneKey = len(s.KeySpecs) == 1 && !s.KeySpecs[0].Flags.Has(KeyNotKey) &&
		s.FirstKey == 1 && s.LastKey == 1 && !s.Flags.Has(MovableKeys)
	for _, sub := range s.Subcommands {
		sub.Parent = s
		sub.complete()
	}
}

func lower(c byte) byte {
	if c-'A' <= 'Z'-'A' {
		c += 'a' - 'A'
	}
	return c
}

func headOf(name []byte) (head uint64) {
	for _, c := range name[:min(len(name), 8)] {
		head = head<<8 | uint64(lower(c))
	}
	return head
}

func firstSlot(head uint64) uint64 { return head * 0x9E3779B97F4A7C15 >> (64 - slotBits) }

// Is reports whether arg is word, which must be in lower case, in any letter case.
func Is(arg []byte, word string) bool {
	if len(arg) != len(word) {
		return false
	}
	for i, c := range arg {
		if lower(c) != word[i] {
			return false
		}
	}
	return true
}

// All returns every command and subcommand, indexed by ID.
func All() []*Spec { return all }

// Find returns the command with this name in any letter case, or nil. It does not find subcommands.
func Find(name []byte) *Spec {
	head := headOf(name)
	for i := firstSlot(head); ; i = (i + 1) % uint64(len(slots)) {
		s := &slots[i]
		if s.spec == nil || s.head == head && len(s.spec.Name) == len(name) && (len(name) <= 8 || Is(name, s.spec.Name)) {
			return s.spec
		}
	}
}

// Named returns the command or subcommand with a full name such as "config|get", or nil.
func Named(name string) *Spec {
	parent, sub, nested := strings.Cut(name, "|")
	spec := Find([]byte(parent))
	if spec != nil && nested {
		return spec.subcommand([]byte(sub))
	}
	return spec
}

// Lookup returns the command or subcommand that args call, or nil. args is not empty.
func Lookup(args [][]byte) *Spec { return Find(args[0]).Resolve(args) }

// Resolve returns the subcommand of s that args call, or s itself if it has none. s may be nil.
func (s *Spec) Resolve(args [][]byte) *Spec {
	if s == nil || len(s.Subcommands) == 0 || len(args) == 1 {
		return s
	}
	return s.subcommand(args[1])
}

func (s *Spec) subcommand(name []byte) *Spec {
	for _, sub := range s.Subcommands {
		if Is(name, sub.Name[len(s.Name)+1:]) {
			return sub
		}
	}
	return nil
}

// bloomCommands come from a module, so a plain server does not list them.
var bloomCommands = []*Spec{
	bloom("bf.add", 3, true), bloom("bf.madd", -3, true), bloom("bf.reserve", -4, true),
	bloom("bf.exists", 3, false), bloom("bf.mexists", -3, false), bloom("bf.info", -2, false), bloom("bf.card", 2, false),
}

func bloom(name string, arity int, writes bool) *Spec {
	flags, category, access := ReadOnly|Fast, CategoryRead, KeyRO|KeyAccess
	if writes {
		flags, category, access = Write|DenyOOM|Fast, CategoryWrite, KeyRW|KeyAccess|KeyUpdate
	}
	return &Spec{
		Name: name, Arity: arity, Flags: flags, Categories: category | CategoryBloom | CategoryFast,
		FirstKey: 1, LastKey: 1, KeyStep: 1, KeySpecs: []KeySpec{{Flags: access, Begin: 1, Step: 1}},
	}
}
