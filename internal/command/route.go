package command

import "strings"

// Route is the way the proxy serves a command. A command with keys is forwarded whole whenever they all
// live on one shard; its Route says what happens when they do not.
type Route uint8

// The routes.
const (
	OneShard   Route = iota // refused across shards
	Gather                  // split by key; the values are put back in order
	Scatter                 // split by key; OK once every part is
	Sum                     // split by key; the counts are added
	Combine                 // a read of several keys, computed from their contents
	Store                   // like Combine, with one destination
	Sort                    // like Store, if its patterns stay on one shard
	Copy                    // one key of any type is copied, perhaps to another database
	Pop                     // takes from the first key that has something
	Streams                 // split by stream
	Move                    // writes one key, then deletes from another; relaxed only
	SetIfAll                // sets several keys under a condition on all of them; relaxed only
	Script                  // refused across shards; the script is loaded where it is missing
	AnyShard                // has no key, and any shard can answer
	EveryShard              // runs on every shard; the replies are merged
	Local                   // the proxy answers, asking shards if it has to
	Refused                 // would damage a shared connection or a shard
)

var routes = map[Route]string{
	Gather:   "mget",
	Scatter:  "mset",
	Sum:      "del unlink exists touch",
	Combine:  "sinter sintercard sunion sdiff zinter zintercard zunion zdiff pfcount lcs",
	Store:    "sinterstore sunionstore sdiffstore zinterstore zunionstore zdiffstore zrangestore bitop pfmerge geosearchstore georadius georadiusbymember",
	Sort:     "sort sort_ro",
	Copy:     "copy move",
	Pop:      "blpop brpop lmpop blmpop zmpop bzmpop bzpopmin bzpopmax",
	Streams:  "xread xreadgroup",
	Move:     "rename renamenx smove lmove blmove rpoplpush brpoplpush",
	SetIfAll: "msetnx msetex",
	Script:   "eval eval_ro evalsha evalsha_ro fcall fcall_ro",
	AnyShard: `lolwut pfselftest module|list function|list function|dump function|stats command|docs memory|doctor memory|malloc-stats
		latency|doctor latency|graph latency|histogram latency|history`,
	EveryShard: `dbsize keys randomkey flushall flushdb swapdb save bgsave bgrewriteaof lastsave
		script|load script|flush script|exists script|kill function|load function|delete function|flush function|restore function|kill
		config|get config|set config|resetstat slowlog|get slowlog|len slowlog|reset memory|purge memory|stats latency|latest latency|reset`,
	Local: `ping echo quit hello auth select reset time role info scan wait waitaof monitor readonly readwrite asking
		multi exec discard watch unwatch
		publish spublish subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe
		pubsub|channels pubsub|numsub pubsub|numpat pubsub|shardchannels pubsub|shardnumsub
		client|id client|setname client|getname client|setinfo client|info client|list client|kill client|unblock client|reply
		client|tracking client|caching client|getredir client|trackinginfo client|no-evict client|no-touch
		command command|count command|info command|list command|getkeys command|getkeysandflags
		acl|whoami acl|users acl|cat acl|genpass
		cluster|keyslot cluster|info cluster|nodes cluster|slots cluster|shards cluster|myid cluster|countkeysinslot
		cluster|getkeysinslot cluster|addslots cluster|addslotsrange`,
	Refused: "migrate restore-asking pfdebug",
}

var routeByName = func() map[string]Route {
	byName := map[string]Route{}
	for route, names := range routes {
		for name := range strings.FieldsSeq(names) {
			byName[name] = route
		}
	}
	return byName
}()

// routeOf refuses a command without keys unless it is known to be harmless.
func routeOf(s *Spec) Route {
	route, listed := routeByName[s.Name]
	switch {
	case listed:
		return route
	case strings.HasSuffix(s.Name, "|help"):
		return AnyShard
	case len(s.KeySpecs) > 0 && !s.Flags.Has(Admin):
		return OneShard
	}
	return Refused
}
