package difftest

// The commands are written in a small grammar: [a|b] is optional, (a|b) a choice, {a} one to four times, and
// $name a random word from generator.go. Each family's keys are $key.

// family is a data type's commands.
type family struct {
	name      string
	templates string
}

// anyType is added to every family.
const anyType = `
del {$key}
unlink $key
exists {$key}
touch {$key}
type $key
rename $key $key
renamenx $key $key
copy $key $key [replace]
expire $key ($ttl|$ttl|$ttl|-1) [nx|xx]
pexpire $key 5000000
expireat $key $future [nx|xx|gt|lt]
pexpireat $key ($futurems|$futurems|1) [xx gt|xx lt]
persist $key
(ttl|pttl|expiretime|pexpiretime) $key`

var families = []family{
	{"string", `
set $key $value [nx|xx] [get] [ex $ttl|px 5000000|exat $future|pxat $futurems|keepttl]
set $key $int
(setnx|getset|append) $key $value
setex $key $ttl $value
psetex $key 5000000 $value
(get|get|getdel|strlen) $key
getex $key [ex $ttl|pxat $futurems|persist]
mget {$key}
(mset|msetnx) {$key $value}
(getrange|substr) $key $index $index
setrange $key $offset $value
(incr|decr) $key
(incrby|decrby) $key $int
incrbyfloat $key $decimal
lcs $key $key [len|idx [minmatchlen 2] [withmatchlen]]`},
	{"bitmap", `
setbit $key $offset (0|1|1)
getbit $key $offset
set $key $value
get $key
bitcount $key [$index $index [byte|bit]]
bitpos $key (0|1) [$index [$index [byte|bit]]]
bitop (and|or|xor) $key {$key}
bitop not $key $key
bitfield $key {[overflow (wrap|sat|fail)] (get $field $bitoffset|set $field $bitoffset $small|incrby $field $bitoffset $small)}
bitfield_ro $key {get $field $bitoffset}`},
	{"list", `
(lpush|rpush) $key {{$element}}
(lpush|rpush) $key $many
(lpushx|rpushx) $key {$element}
(lpop|rpop) $key [$count]
(blpop|brpop) {$key} 0.001
lmpop $keys (left|right) [count $count]
blmpop 0.001 $keys (left|right) [count $count]
lmove $key $key (left|right) (left|right)
blmove $key $key (left|right) (left|right) 0.001
rpoplpush $key $key
brpoplpush $key $key 0.001
llen $key
lindex $key $index
lrange $key $index $index
lset $key $index $element
linsert $key (before|after) $element $element
lrem $key $index $element
ltrim $key $count (-1|-2|$index)
lpos $key $element [rank $index] [count $count] [maxlen $count]
sort $key [limit $index $index] [desc] [alpha] [store $key]
sort_ro $key (alpha|by nosort) [desc] [get #]`},
	{"hash", `
(hset|hmset) $key {$element $value}
hset $key $manypairs
hset $key $element $int
hsetnx $key $element $value
(hget|hexists|hstrlen) $key $element
(hmget|hdel) $key {$element}
(hlen|hgetall|hkeys|hvals) $key
hincrby $key $element $int
hincrbyfloat $key $element $decimal
hrandfield $key [$index [withvalues]]
hscan $key 0 count 100000 [match $pattern]`},
	{"set", `
sadd $key {{$element}}
sadd $key {{$small}}
sadd $key $many
(srem|smismember) $key {$element}
sismember $key $element
(scard|smembers) $key
smove $key $key $element
spop $key [$count]
srandmember $key [$index]
(sinter|sunion|sdiff) {$key}
(sinterstore|sunionstore|sdiffstore) $key {$key}
sintercard $keys [limit $count]
sort $key alpha [desc] [limit $count $count]
sscan $key 0 count 100000 [match $pattern]`},
	{"zset", `
zadd $key [nx|xx] [gt|lt] [ch] {$score $element}
zadd $key {{$score $element}}
zadd $key $manypairs
zadd $key [nx|xx|gt|lt] incr $score $element
zincrby $key $score $element
(zrem|zmscore) $key {$element}
(zscore|zrank|zrevrank) $key $element
7.2 (zrank|zrevrank) $key $element withscore
zcard $key
(zrange|zrevrange) $key $index $index [withscores]
zrange $key $bound $bound byscore [rev] [limit $count $index] [withscores]
(zrangebyscore|zrevrangebyscore) $key $bound $bound [withscores] [limit $count $index]
zrangestore $key $key ($index $index|$bound $bound byscore [limit $count $count]) [rev]
(zcount|zcount|zremrangebyscore) $key $bound $bound
zremrangebyrank $key $index $index
(zpopmin|zpopmax) $key [$count]
(bzpopmin|bzpopmax) {$key} 0.001
zmpop $keys (min|max) [count $count]
bzmpop 0.001 $keys (min|max) [count $count]
(zunion|zinter) ($keys|2 $key $key weights $score $score) [aggregate (sum|min|max)] [withscores]
(zunionstore|zinterstore) $key ($keys|2 $key set0|2 $key $key weights 2 -1) [aggregate (sum|min|max)]
zdiff $keys [withscores]
zdiffstore $key $keys
zintercard $keys [limit $count]
zrandmember $key [$index [withscores]]
zscan $key 0 count 100000 [match $pattern]`},
	{"lex", `
zadd $key {{0 $element}}
zrange $key $lex $lex bylex [rev] [limit $count $index]
(zrangebylex|zrevrangebylex) $key $lex $lex [limit $count $index]
(zlexcount|zlexcount|zremrangebylex) $key $lex $lex`},
	{"geo", `
geoadd $key [nx|xx] [ch] {$point $element}
geoadd $key {{$point $element}}
(geopos|geohash) $key {$element}
geodist $key $element $element [m|km|ft|mi]
geosearch $key (frommember $element|fromlonlat $point) (byradius $distance km|bybox $distance $distance mi) [asc|desc] [count 3] [withdist] [withhash] [withcoord]
geosearchstore $key $key fromlonlat $point byradius $distance km [asc count 5]
(georadius|georadius_ro) $key $point $distance km [withdist] [count 4]
georadiusbymember $key $element $distance mi [asc] [store $key]`},
	{"hll", `
pfadd $key [{$element}]
pfadd $key $many
pfcount {$key}
pfmerge $key {$key}`},
	{"stream", `
xadd $key [nomkstream] [maxlen 20|minid $id] $newid {$element $value}
xadd $key $newid field $value
xadd $key $newid field $value
xlen $key
xdel $key {$id}
xtrim $key (maxlen [=] 10|minid $id)
(xrange|xrevrange) $key $idbound $idbound [count $count]
xread [count $count] streams ($key $id|$key $key $id $id)
xsetid $key $id
xgroup create $key $group ($id|0|$) [mkstream]
xgroup setid $key $group ($id|0|$)
xgroup (createconsumer|createconsumer|delconsumer) $key $group $consumer
xgroup destroy $key g0
xreadgroup group $group $consumer [count $count] [noack] streams $key >
xreadgroup group $group $consumer [count $count] streams $key (>|>|$id|0)
xack $key $group {$id}
xpending $key $group [$idbound $idbound 10 [$consumer]]
xclaim $key $group $consumer (0|0|5000000) {$id} [retrycount $count] [force] [justid]
xautoclaim $key $group $consumer (0|0|5000000) $id [count 2] [justid]
7.2 xinfo (groups $key|consumers $key $group|stream $key [full [count 2]])`},
	{"script", `
eval $script 1 $key $value $small`},
}

// scripts each take one key, any text and an integer.
var scripts = []string{
	`return {redis.call('set', KEYS[1], ARGV[1], 'get'), redis.call('strlen', KEYS[1]), redis.call('ping')}`,
	`return redis.pcall('incrby', KEYS[1], ARGV[2])`,
	`return {tonumber(ARGV[1]) ~= nil, ARGV[2] / 7 .. '', tostring(ARGV[2] * 1e10), string.format('%5.2f|%-6s|%x|%q|%g', ARGV[2] % 1000 / 3, 'ab', #ARGV[1], ARGV[1], ARGV[2] / 3)}`,
	`local text = cjson.encode({ARGV[1], tonumber(ARGV[2]), {a = {}}, true, cjson.null, 0.1}) return {text, cjson.decode(text)[1]}`,
	`local text = cmsgpack.pack({ARGV[1], ARGV[2] % 70000 - 35000, {k = 1.5}}, 0.1) return {text, cmsgpack.unpack(text)[2]}`,
	`local text = struct.pack('>!4bi4Hc0d', 1, ARGV[2] % 1000 - 500, #ARGV[1], ARGV[1], 0.5) return {text, struct.unpack('>!4bi4Hc0d', text)}`,
	`local n = ARGV[2] % 100000 return {bit.tohex(n), bit.bxor(n, -1, 5), bit.rol(n, 30), bit.arshift(-n, 3), bit.bswap(n), redis.sha1hex(ARGV[1])}`,
	`local s = ARGV[1] return {s:gsub('(%a)(%d?)', '%2<%1>'), s:find('%d+') or 0, s:match('^(.-)[^%w]') or '', s:upper(), s:sub(2, -2), s:gsub('%f[%w]', '^', 2)}`,
	`local t = {} for w in (ARGV[1] .. ' b a'):gmatch('%w*') do t[#t + 1] = w end table.sort(t) return table.concat(t, ',')`,
	`math.randomseed(ARGV[2] % 1000) return {math.random(100), math.random(-5, 5), tostring(math.random())}`,
	`redis.setresp(3) return {redis.call('get', KEYS[1]) or false, {double = 1.5}, {map = {a = 1}}, {set = {b = true}}, {ok = 'fine'}, 3.99}`,
}
