package proxy

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ringside-proxy/ringside/internal/command"
)

// script is what the proxy knows of a script. It has no body for a function, or for a digest that only the shards know.
type script struct {
	body   string
	credit atomic.Int32 // earned in rehearsals
}

// scriptCache remembers scripts, so that EVALSHA works on a shard that has never seen one or has restarted.
type scriptCache struct {
	mutex  sync.RWMutex
	byName map[string]*script // by digest, or by a mark and a name
	byBody map[string]*script
	bytes  int
}

const (
	scriptCacheBytes = 32 << 20
	scriptOverhead   = 256 // charged for each script, so that tiny ones are bounded too
	// These set names apart from digests, which are kept in lower case.
	functionMark, unseenMark = "F", "U"
)

// called returns the script or function that a call runs.
func (c *scriptCache) called(spec *command.Spec, args [][]byte) *script {
	mark := functionMark
	if callsByDigest(spec) {
		if s := c.named(args[1]); s != nil {
			return s
		}
		mark = unseenMark
	} else if !callsFunction(spec) {
		return c.remember(args[1])
	}
	name := mark + strings.ToLower(string(args[1]))
	if s := c.find(name); s != nil {
		return s
	}
	return c.add(name, "")
}

// named returns the script with this digest, or nil if the proxy has not seen its body.
func (c *scriptCache) named(digest []byte) *script { return c.find(strings.ToLower(string(digest))) }

func (c *scriptCache) find(name string) *script {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.byName[name]
}

func (c *scriptCache) remember(body []byte) *script {
	c.mutex.RLock()
	s := c.byBody[string(body)]
	c.mutex.RUnlock()
	if s != nil {
		return s
	}
	return c.add(digestOf(body), string(body))
}

func digestOf(body []byte) string {
	sum := sha1.Sum(body)
	return hex.EncodeToString(sum[:])
}

func (c *scriptCache) add(name, body string) *script {
	s, size := &script{body: body}, len(name)+len(body)+scriptOverhead
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if size > scriptCacheBytes/4 {
		return s
	} else if c.byName == nil {
		c.byName, c.byBody = map[string]*script{}, map[string]*script{}
	} else if known := c.byName[name]; known != nil {
		return known
	}
	for name, old := range c.byName {
		if c.bytes+size <= scriptCacheBytes {
			break
		}
		delete(c.byName, name)
		delete(c.byBody, old.body)
		c.bytes -= len(name) + len(old.body) + scriptOverhead
	}
	if c.byName[name], c.bytes = s, c.bytes+size; body != "" {
		c.byBody[body] = s
	}
	return s
}

func (c *scriptCache) clear() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.byName, c.byBody, c.bytes = nil, nil, 0
}
