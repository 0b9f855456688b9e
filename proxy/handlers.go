package proxy

import (
	"github.com/ringside-proxy/ringside/internal/command"
)

// handler serves a command that is not routed by its keys. It has one of local, plan and task.
type handler struct {
	local func(c *client, out []byte, args [][]byte) []byte // answers at once
	plan  func(c *client, args [][]byte, inExec bool) plan
	task  func(t *task, args [][]byte) []byte

	needsFacts  bool // waits until the shards have been tried
	changesLane bool // waits for earlier commands, which later ones could otherwise overtake on other links
}

const syntaxError = "ERR syntax error"

// handlers is indexed by command ID.
var handlers = make([]handler, len(command.All()))

// The table is filled here because handlers refer back to it.
func init() {
	everyServer, functions := handler{plan: (*client).planEveryServer}, handler{plan: (*client).changeFunctions}
	subscribe, unsubscribe := handler{task: (*task).subscribe}, handler{task: (*task).unsubscribe}
	describe, ok := handler{local: (*client).describeCommands}, handler{local: (*client).acknowledge}
	slots := handler{local: (*client).describeCluster, needsFacts: true}
	byName := map[string]handler{
		"ping": {local: (*client).ping}, "echo": {local: (*client).echo}, "quit": {local: (*client).quit},
		"time": {local: (*client).time}, "role": {local: (*client).role}, "auth": {local: (*client).auth},
		"hello":    {local: (*client).hello, needsFacts: true, changesLane: true},
		"select":   {local: (*client).selectDatabase, needsFacts: true, changesLane: true},
		"reset":    {local: (*client).reset, changesLane: true},
		"readonly": ok, "readwrite": ok, "asking": ok, "client|no-evict": {local: (*client).noEvict},
		"client|no-touch": {local: (*client).setNoTouch, changesLane: true},
		"info":            {task: (*task).info}, "monitor": {task: (*task).startMonitor},
		"wait": {task: (*task).wait}, "waitaof": {task: (*task).wait},

		"multi": {local: (*client).multi}, "discard": {local: (*client).discardCommand},
		"watch": {task: (*task).watchCommand}, "unwatch": {local: (*client).unwatchCommand},

		"publish": {plan: (*client).publish}, "spublish": {plan: (*client).publish},
		"subscribe": subscribe, "psubscribe": subscribe, "ssubscribe": subscribe,
		"unsubscribe": unsubscribe, "punsubscribe": unsubscribe, "sunsubscribe": unsubscribe,
		"pubsub|channels": {plan: (*client).channels}, "pubsub|shardchannels": {plan: (*client).channels},
		"pubsub|numsub": {plan: (*client).subscribers}, "pubsub|shardnumsub": {plan: (*client).subscribers},
		"pubsub|numpat": {plan: (*client).patternCount},

		"client|id": {local: (*client).clientID}, "client|info": {local: (*client).clientInfo},
		"client|setname": {local: (*client).setName}, "client|getname": {local: (*client).getName},
		"client|setinfo": {local: (*client).setInfo}, "client|reply": {local: (*client).setReplyMode},
		"client|list": {task: (*task).listClients}, "client|kill": {task: (*task).killClients},
		"client|unblock": {task: (*task).unblockClient}, "client|tracking": {task: (*task).tracking},
		"client|caching": {local: (*client).caching}, "client|getredir": {local: (*client).redirection},
		"client|trackinginfo": {local: (*client).trackingInfo},

		"command": describe, "command|count": describe, "command|info": describe, "command|list": describe,
		"command|getkeys": describe, "command|getkeysandflags": describe,
		"acl|whoami": {local: (*client).whoAmI}, "acl|users": {local: (*client).users},
		"acl|cat": {local: (*client).categories}, "acl|genpass": {local: (*client).generatePassword},

		"cluster|keyslot": slots, "cluster|info": slots, "cluster|nodes": slots, "cluster|slots": slots,
		"cluster|shards": slots, "cluster|myid": slots,
		"cluster|countkeysinslot": {task: (*task).keysInSlot}, "cluster|getkeysinslot": {task: (*task).keysInSlot},
		"cluster|addslots": {task: (*task).addSlots}, "cluster|addslotsrange": {task: (*task).addSlots},

		"dbsize": {plan: (*client).dbsize}, "keys": {plan: (*client).keys}, "scan": {plan: (*client).scan},
		"randomkey": {plan: (*client).randomKey}, "swapdb": {plan: (*client).swapDatabases},
		"flushall": {plan: (*client).flush}, "flushdb": {plan: (*client).flush},

		"script|load": {plan: (*client).scriptLoad}, "script|flush": {plan: (*client).scriptFlush},
		"script|exists": {plan: (*client).scriptExists}, "function|delete": {plan: (*client).deleteLibrary},
		"script|kill": {task: (*task).killScript}, "function|kill": {task: (*task).killScript},
		"function|load": functions, "function|flush": functions, "function|restore": functions,

		"save": everyServer, "bgsave": everyServer, "bgrewriteaof": everyServer, "lastsave": {plan: onServers(mergeLeast)},
		"config|get": {plan: (*client).configGet}, "config|set": {plan: (*client).configSet}, "config|resetstat": everyServer,
		"slowlog|get": {plan: (*client).slowlog}, "slowlog|len": {plan: onServers(mergeSum)}, "slowlog|reset": everyServer,
		"memory|purge": everyServer, "memory|stats": {plan: (*client).memoryStats},
		"latency|latest": {plan: onServers(mergeLists)}, "latency|reset": {plan: onServers(mergeSum)},
	}
	for name, h := range byName {
		handlers[command.Named(name).ID] = h
	}
}
