package difftest

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// unknown stands for a number that is not compared.
var unknown = resp.Value{Kind: resp.Integer, Bytes: []byte("?")}

func among(name, names string) bool { return slices.Contains(strings.Fields(names), name) }

// Normalize spells a reply without what may rightly differ between two servers: the order of unordered things,
// random choices, the passing of time, and the digits of a float. Unless exact, it keeps only the code of an error.
func Normalize(args []string, reply resp.Value, exact bool) string {
	name := strings.ToLower(args[0])
	if reply.Kind == resp.Error {
		code, _, _ := strings.Cut(reply.Text(), " ")
		if exact && name != "eval" {
			code = reply.Text()
		}
		return "-" + code
	}
	reply = clone(reply)
	switch {
	case among(name, "smembers sinter sunion sdiff hkeys hvals keys geosearch georadius georadius_ro georadiusbymember"):
		sortGroups(reply.Items, 1)
	case name == "sort_ro" && slices.Contains(args, "nosort"): // the key may be a set
		sortGroups(reply.Items, 1)
	case name == "hgetall":
		sortGroups(reply.Items, 2)
	case name == "sscan":
		sortGroups(reply.Items[1].Items, 1)
	case name == "hscan" || name == "zscan":
		sortGroups(reply.Items[1].Items, 2)
	case among(name, "spop srandmember hrandfield zrandmember randomkey"):
		walk(&reply, func(v *resp.Value) { v.Bytes = nil })
	case reply.Int > 0 && (name == "ttl" || name == "pttl" || name == "expiretime" && reply.Int < farFuture || name == "pexpiretime" && reply.Int < farFuture*1000):
		reply = unknown
	case name == "xpending" && len(args) > 3:
		for _, pending := range reply.Items {
			pending.Items[2] = unknown
		}
	case name == "xgroup" && args[1] == "createconsumer" && !exact: // since 7.2 a claim that fails creates its consumer too
		reply = unknown
	case name == "xinfo":
		walk(&reply, maskStreamInfo)
	}
	if name[0] == 'z' || strings.HasPrefix(name, "bz") || strings.HasPrefix(name, "geo") {
		walk(&reply, roundFloat)
	}
	return reply.String()
}

func clone(v resp.Value) resp.Value {
	v.Items = slices.Clone(v.Items)
	for i := range v.Items {
		v.Items[i] = clone(v.Items[i])
	}
	return v
}

func walk(v *resp.Value, visit func(*resp.Value)) {
	visit(v)
	for i := range v.Items {
		walk(&v.Items[i], visit)
	}
}

// sortGroups sorts items that belong together in runs of this size.
func sortGroups(items []resp.Value, size int) {
	groups := slices.Collect(slices.Chunk(slices.Clone(items), size))
	first := func(v resp.Value) []byte {
		if len(v.Items) > 0 {
			return v.Items[0].Bytes
		}
		return v.Bytes
	}
	slices.SortFunc(groups, func(a, b []resp.Value) int { return slices.Compare(first(a[0]), first(b[0])) })
	copy(items, slices.Concat(groups...))
}

func roundFloat(v *resp.Value) {
	if f, err := strconv.ParseFloat(string(v.Bytes), 64); err == nil && (f == 0 || slices.Contains(v.Bytes, '.')) {
		v.Bytes = strconv.AppendFloat(nil, f, 'g', 13, 64)
		if f == 0 {
			v.Bytes = []byte("0") // versions differ in keeping the sign
		}
	}
}

// maskStreamInfo drops times, the shape of Redis's tree, and the counters that each version estimates in its own way.
func maskStreamInfo(v *resp.Value) {
	const recentMillis = 1e12
	if v.Kind == resp.Integer && v.Int > recentMillis {
		*v = unknown
	}
	for i := 0; i+1 < len(v.Items); i += 2 {
		name := string(v.Items[i].Bytes)
		if among(name, "idle inactive seen-time active-time radix-tree-keys radix-tree-nodes entries-read lag nacked-count") ||
			strings.HasPrefix(name, "idmp-") || strings.HasPrefix(name, "iids-") || name == "pids-tracked" {
			v.Items = slices.Delete(v.Items, i, i+2)
			i -= 2
		}
	}
}
