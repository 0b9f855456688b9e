package command

import (
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// KeyFlags says what a command does to a key.
type KeyFlags uint32

// The key flags, named as in COMMAND INFO.
const (
	KeyRO KeyFlags = 1 << iota
	KeyRW
	KeyOW
	KeyRM
	KeyAccess
	KeyUpdate
	KeyInsert
	KeyDelete
	KeyNotKey // a shard channel
	KeyIncomplete
	KeyVariableFlags
)

var keyFlagNames = strings.Fields("RO RW OW RM access update insert delete not_key incomplete variable_flags")

// Has reports whether f includes any of flags.
func (f KeyFlags) Has(flags KeyFlags) bool { return f&flags != 0 }

// Names lists the flags.
func (f KeyFlags) Names() []string { return namesOf(f, keyFlagNames) }

// KeySpec locates one group of a command's keys, as Redis's key specifications do.
type KeySpec struct {
	Flags   KeyFlags
	Begin   int    // the argument that the group starts at, or that the search for Keyword starts at; 0 if unknown
	Keyword string // if set, the group starts after this word; a negative Begin searches back from the end
	Counted bool   // the argument CountAt into the group is the number of keys, and they start FirstAt into it
	CountAt int
	FirstAt int
	Last    int // otherwise the last key is this far into the group, or if negative this far from the end
	Limit   int // with a negative Last, only 1/Limit of the remaining arguments are keys
	Step    int
}

// span returns the positions of the group's first and last key. first > last if args hold none or are malformed.
func (k *KeySpec) span(args [][]byte) (first, last int) {
	first = k.Begin
	if k.Keyword != "" {
		first = k.afterKeyword(args)
	}
	if first <= 0 || first+k.CountAt >= len(args) {
		return 1, 0
	}
	switch {
	case k.Counted:
		count, ok := resp.ParseInt(args[first+k.CountAt])
		if !ok || count < 0 || count > int64(len(args)) {
			return 1, 0
		}
		first += k.FirstAt
		last = first + (int(count)-1)*k.Step
	case k.Last >= 0:
		last = first + k.Last
	case k.Limit > 1:
		last = first + (len(args)-first)/k.Limit + k.Last
	default:
		last = len(args) + k.Last
	}
	if last >= len(args) {
		return 1, 0
	}
	return first, last
}

func (k *KeySpec) afterKeyword(args [][]byte) int {
	i, step := k.Begin, 1
	if i < 0 {
		i, step = len(args)+i, -1
	}
	for ; i > 0 && i < len(args); i += step {
		if Is(args[i], k.Keyword) {
			return i + 1
		}
	}
	return 0
}

// Keys appends the positions of the keys in args to positions. Shard channels are not keys.
func (s *Spec) Keys(positions []int, args [][]byte) []int {
	s.EachKey(args, func(position int, _ KeyFlags) { positions = append(positions, position) })
	return positions
}

// EachKey calls visit with the position of each key in args and what the command does to it.
func (s *Spec) EachKey(args [][]byte, visit func(position int, flags KeyFlags)) {
	for i := range s.KeySpecs {
		group := &s.KeySpecs[i]
		if group.Flags.Has(KeyNotKey) || s.Route == Sort && i > 0 {
			continue
		}
		if s.Route == Store && group.Keyword != "" { // the option can be repeated, and the last counts
			for position := group.Begin + 1; position < len(args); position++ {
				if Is(args[position-1], group.Keyword) {
					visit(position, group.Flags)
				}
			}
			continue
		}
		first, last := group.span(args)
		for position := first; position <= last; position += max(group.Step, 1) {
			visit(position, s.narrow(group.Flags, args))
		}
	}
	if s.Route == Sort && s.Flags.Has(Write) {
		if store := ParseSort(args, nil); store > 0 {
			visit(store, KeyOW|KeyUpdate)
		}
	}
}

// narrow removes what SET does only with the GET option, and what BITFIELD does only when it writes.
func (s *Spec) narrow(flags KeyFlags, args [][]byte) KeyFlags {
	switch {
	case !flags.Has(KeyVariableFlags):
	case s.Name == "set" && !slices.ContainsFunc(args[min(3, len(args)):], func(arg []byte) bool { return Is(arg, "get") }):
		return KeyOW | KeyUpdate
	case s.Name == "bitfield" && onlyGetsFields(args[min(2, len(args)):]):
		return KeyRO | KeyAccess
	}
	return flags
}

func onlyGetsFields(operations [][]byte) bool {
	for len(operations) > 0 {
		switch {
		case len(operations) >= 3 && Is(operations[0], "get"):
			operations = operations[3:]
		case len(operations) >= 2 && Is(operations[0], "overflow"):
			operations = operations[2:]
		default:
			return false
		}
	}
	return true
}

// ParseSort returns the position of SORT's destination, or 0. If pattern is not nil, it is called with
// each BY or GET pattern that names other keys.
func ParseSort(args [][]byte, pattern func([]byte)) (store int) {
	for i := 2; i+1 < len(args); i++ {
		switch {
		case Is(args[i], "limit"):
			i += 2
		case Is(args[i], "store"):
			i++
			store = i
		case Is(args[i], "by") || Is(args[i], "get"):
			i++
			if pattern != nil && strings.Contains(string(args[i]), "*") {
				pattern(args[i])
			}
		}
	}
	return store
}
