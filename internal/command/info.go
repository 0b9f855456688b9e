package command

import (
	"strings"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// FromInfo builds a Spec from one entry of a server's COMMAND reply, of any version. It returns nil for anything else.
func FromInfo(entry resp.Value) *Spec {
	spec := parseInfo(entry)
	if spec != nil {
		spec.complete()
	}
	return spec
}

func parseInfo(entry resp.Value) *Spec {
	if len(entry.Items) < 6 {
		return nil
	}
	var fields [10]resp.Value
	copy(fields[:], entry.Items)
	spec := &Spec{
		Name:       strings.ToLower(fields[0].Text()),
		Arity:      int(fields[1].Int),
		Flags:      setOf[Flags](fields[2].Strings(), flagNames),
		FirstKey:   int(fields[3].Int),
		LastKey:    int(fields[4].Int),
		KeyStep:    int(fields[5].Int),
		Categories: setOf[Categories](fields[6].Strings(), categoryNames),
		Tips:       fields[7].Strings(),
	}
	for _, group := range fields[8].Items {
		spec.KeySpecs = append(spec.KeySpecs, parseKeySpec(group))
	}
	if len(spec.KeySpecs) == 0 && spec.FirstKey > 0 {
		group := KeySpec{Flags: KeyRW | KeyAccess | KeyUpdate, Begin: spec.FirstKey, Last: spec.LastKey, Step: spec.KeyStep}
		if group.Last > 0 {
			group.Last -= group.Begin
		}
		spec.KeySpecs = []KeySpec{group}
	}
	for _, entry := range fields[9].Items {
		if sub := parseInfo(entry); sub != nil && strings.HasPrefix(sub.Name, spec.Name+"|") {
			spec.Subcommands = append(spec.Subcommands, sub)
		}
	}
	return spec
}

func parseKeySpec(v resp.Value) KeySpec {
	begin, find := v.Field("begin_search").Field("spec"), v.Field("find_keys").Field("spec")
	return KeySpec{
		Flags:   setOf[KeyFlags](v.Field("flags").Strings(), keyFlagNames),
		Begin:   int(begin.Field("index").Int + begin.Field("startfrom").Int),
		Keyword: strings.ToLower(begin.Field("keyword").Text()),
		Counted: !find.Field("keynumidx").IsNull(),
		CountAt: max(int(find.Field("keynumidx").Int), 0),
		FirstAt: max(int(find.Field("firstkey").Int), 0),
		Last:    int(find.Field("lastkey").Int),
		Limit:   int(find.Field("limit").Int),
		Step:    int(find.Field("keystep").Int),
	}
}

// appendInfo appends s as an entry of the COMMAND reply.
func (s *Spec) appendInfo(out []byte, p resp.Protocol) []byte {
	out = resp.AppendInt(resp.AppendBulkString(resp.AppendArray(out, 10), s.Name), int64(s.Arity))
	out = appendNames(out, p, s.Flags.Names())
	for _, n := range []int{s.FirstKey, s.LastKey, s.KeyStep} {
		out = resp.AppendInt(out, int64(n))
	}
	out = p.AppendSet(appendNames(out, p, s.Categories.Names()), len(s.Tips))
	for _, tip := range s.Tips {
		out = resp.AppendBulkString(out, tip)
	}
	out = p.AppendSet(out, len(s.KeySpecs))
	for _, group := range s.KeySpecs {
		out = group.appendInfo(out, p)
	}
	if len(s.Subcommands) == 0 {
		return p.AppendSet(out, 0)
	}
	out = resp.AppendArray(out, len(s.Subcommands))
	for _, sub := range s.Subcommands {
		out = sub.appendInfo(out, p)
	}
	return out
}

func appendNames(out []byte, p resp.Protocol, names []string) []byte {
	out = p.AppendSet(out, len(names))
	for _, name := range names {
		out = resp.AppendSimple(out, name)
	}
	return out
}

func (k KeySpec) appendInfo(out []byte, p resp.Protocol) []byte {
	words := func(texts ...string) {
		for _, text := range texts {
			out = resp.AppendBulkString(out, text)
		}
	}
	open := func(step, kind string, fields int) {
		words(step)
		out = p.AppendMap(out, 2)
		words("type", kind, "spec")
		out = p.AppendMap(out, fields)
	}
	number := func(name string, n int) { out = resp.AppendInt(resp.AppendBulkString(out, name), int64(n)) }

	out = appendNames(resp.AppendBulkString(p.AppendMap(out, 3), "flags"), p, k.Flags.Names())
	switch {
	case k.Begin == 0:
		open("begin_search", "unknown", 0)
	case k.Keyword != "":
		open("begin_search", "keyword", 2)
		words("keyword", strings.ToUpper(k.Keyword))
		number("startfrom", k.Begin)
	default:
		open("begin_search", "index", 1)
		number("index", k.Begin)
	}
	switch {
	case k.Step == 0:
		open("find_keys", "unknown", 0)
	case k.Counted:
		open("find_keys", "keynum", 3)
		number("keynumidx", k.CountAt)
		number("firstkey", k.FirstAt)
		number("keystep", k.Step)
	default:
		open("find_keys", "range", 3)
		number("lastkey", k.Last)
		number("keystep", k.Step)
		number("limit", k.Limit)
	}
	return out
}
