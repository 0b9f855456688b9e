// Package command is the one table of Redis commands: arity, flags, ACL categories, key positions and
// the way each is routed across shards. The proxy, the engine, ACLs, COMMAND and the reference read it.
package command

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// Spec describes a command or subcommand. Specs are shared and never change.
type Spec struct {
	ID          int    // position in All; -1 for a command learned from a server
	Name        string // in lower case: "get", "config|get"
	Arity       int    // the number of arguments with the name; if negative, the least number
	Flags       Flags
	Categories  Categories
	Route       Route
	OneKey      bool // the first argument is the only key
	FirstKey    int  // with LastKey and KeyStep, the key positions in the form of Redis 6
	LastKey     int
	KeyStep     int
	KeySpecs    []KeySpec
	Tips        []string
	Parent      *Spec
	Subcommands []*Spec
}

// Flags is a set of command flags.
type Flags uint32

// The command flags, named as in COMMAND INFO.
const (
	Write Flags = 1 << iota
	ReadOnly
	DenyOOM
	Module
	Admin
	PubSub
	NoScript
	Blocking
	Loading
	Stale
	SkipMonitor
	SkipSlowlog
	Asking
	Fast
	NoAuth
	NoMandatoryKeys
	NoAsyncLoading
	NoMulti
	MovableKeys
	AllowBusy
)

var flagNames = strings.Fields(`write readonly denyoom module admin pubsub noscript blocking loading stale skip_monitor
	skip_slowlog asking fast no_auth no_mandatory_keys no_async_loading no_multi movablekeys allow_busy`)

// Has reports whether f includes any of flags.
func (f Flags) Has(flags Flags) bool { return f&flags != 0 }

// Names lists the flags.
func (f Flags) Names() []string { return namesOf(f, flagNames) }

// Categories is a set of ACL categories.
type Categories uint32

// The ACL categories.
const (
	CategoryKeyspace Categories = 1 << iota
	CategoryRead
	CategoryWrite
	CategorySet
	CategorySortedSet
	CategoryList
	CategoryHash
	CategoryString
	CategoryArray
	CategoryBitmap
	CategoryHyperLogLog
	CategoryGeo
	CategoryStream
	CategoryBloom
	CategoryPubSub
	CategoryAdmin
	CategoryFast
	CategorySlow
	CategoryBlocking
	CategoryDangerous
	CategoryConnection
	CategoryTransaction
	CategoryScripting

	AllCategories = CategoryScripting<<1 - 1
)

var categoryNames = strings.Fields(`@keyspace @read @write @set @sortedset @list @hash @string @array @bitmap @hyperloglog
	@geo @stream @bloom @pubsub @admin @fast @slow @blocking @dangerous @connection @transaction @scripting`)

// Has reports whether c includes any of categories.
func (c Categories) Has(categories Categories) bool { return c&categories != 0 }

// Names lists the categories, each with its @.
func (c Categories) Names() []string { return namesOf(c, categoryNames) }

// ParseCategory returns the category with this name, given without its @ and in any case.
func ParseCategory(name string) (Categories, bool) {
	category := setOf[Categories]([]string{"@" + strings.ToLower(name)}, categoryNames)
	return category, category != 0
}

func namesOf[Set ~uint32](set Set, names []string) []string {
	var listed []string
	for ; set != 0; set &= set - 1 {
		listed = append(listed, names[bits.TrailingZeros32(uint32(set))])
	}
	return listed
}

// setOf skips names that it does not know, which newer servers may add.
func setOf[Set ~uint32](listed, names []string) Set {
	var set Set
	for _, name := range listed {
		if i := slices.Index(names, name); i >= 0 {
			set |= 1 << i
		}
	}
	return set
}

// Accepts reports whether a call with this many arguments, the name included, satisfies the arity.
func (s *Spec) Accepts(arguments int) bool {
	return arguments == s.Arity || s.Arity < 0 && arguments >= -s.Arity
}

// ArityError returns Redis's error for a call with the wrong number of arguments.
func (s *Spec) ArityError() string {
	return "ERR wrong number of arguments for '" + s.Name + "' command"
}

// Check returns Redis's error if spec, the result of Lookup(args), is missing or rejects the number of arguments.
func Check(spec *Spec, args [][]byte) string {
	switch {
	case spec == nil:
		return unknownError(args)
	case !spec.Accepts(len(args)):
		return spec.ArityError()
	}
	return ""
}

func unknownError(args [][]byte) string {
	const shown = 128
	cut := func(arg []byte, n int) []byte { return arg[:min(len(arg), n)] }
	if parent := Find(args[0]); parent != nil && len(parent.Subcommands) > 0 && len(args) > 1 {
		return fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.", cut(args[1], shown), strings.ToUpper(parent.Name))
	}
	var listed []byte
	for _, arg := range args[1:] {
		if len(listed) >= shown {
			break
		}
		listed = fmt.Appendf(listed, "'%s' ", cut(arg, shown-len(listed)))
	}
	return fmt.Sprintf("ERR unknown command '%s', with args beginning with: %s", cut(args[0], shown), listed)
}
