// Package acl decides who may log in and what they may run, by rules in Redis's ACL syntax.
package acl

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/internal/command"
)

type digest = [sha256.Size]byte

// User is a name with its permissions. It never changes.
type User struct {
	Name string

	enabled   bool
	anyone    bool // any password will do
	passwords []digest

	selectors []*selector // the first has the rules that stand outside parentheses
	// Only a selector that may list names adds to the lists, or `+scan ~mine:* (+get ~*)` would list every key.
	keyListers, channelListers []*selector
	seesAllKeys, unrestricted  bool
}

// The commands whose replies the proxy filters with Sees and with Hears.
var (
	keyListings     = []string{"scan", "keys", "randomkey", "cluster|getkeysinslot", "cluster|countkeysinslot"}
	channelListings = []string{"pubsub|channels", "pubsub|shardchannels"}
)

func (u *User) complete() {
	for _, s := range u.selectors {
		s.complete()
		u.unrestricted = u.unrestricted || s.unrestricted()
		if s.mayRunAny(keyListings) {
			u.keyListers, u.seesAllKeys = append(u.keyListers, s), u.seesAllKeys || s.readsAll
		}
		if s.mayRunAny(channelListings) {
			u.channelListers = append(u.channelListers, s)
		}
	}
}

func (u *User) accepts(password []byte) bool {
	given, matches := sha256.Sum256(password), 0
	for _, known := range u.passwords {
		matches |= subtle.ConstantTimeCompare(given[:], known[:])
	}
	return u.enabled && (u.anyone || matches == 1)
}

// Unrestricted reports whether Check accepts everything.
func (u *User) Unrestricted() bool { return u.unrestricted }

// SeesAllKeys reports whether Sees is true of every key.
func (u *User) SeesAllKeys() bool { return u.seesAllKeys }

// Sees reports whether a list of keys may show key to the user.
func (u *User) Sees(key []byte) bool {
	return slices.ContainsFunc(u.keyListers, func(s *selector) bool { return s.mayUse(key, false, false) })
}

// Hears reports whether a list of channels may show channel to the user.
func (u *User) Hears(channel []byte) bool {
	return slices.ContainsFunc(u.channelListers, func(s *selector) bool { return s.hears(channel) })
}

// Check returns the error reply for a call that the user may not make, or "".
func (u *User) Check(spec *command.Spec, args [][]byte) string {
	if u.unrestricted || spec.Flags.Has(command.NoAuth) {
		return ""
	}
	best := deniedCommand
	for _, s := range u.selectors {
		if best = max(best, s.judge(spec, args)); best == granted {
			return ""
		}
	}
	switch best {
	case deniedKey:
		return "NOPERM No permissions to access a key"
	case deniedChannel:
		return "NOPERM No permissions to access a channel"
	case deniedReach:
		return fmt.Sprintf("NOPERM User %s needs permission for all keys and channels that this use of '%s' can reach", u.Name, spec.Name)
	}
	return fmt.Sprintf("NOPERM User %s has no permissions to run the '%s' command", u.Name, spec.Name)
}
