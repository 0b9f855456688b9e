package acl

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
)

// Everything is the rules of a user for whom none are given.
const Everything = "~* &* +@all"

var aliases = map[string]string{"allkeys": "~*", "allchannels": "&*", "allcommands": "+@all", "nocommands": "-@all"}

// Parse builds a user from rules. Unlike in Redis, a user is on unless the rules say off.
// An error gives a rule's position and never its text, since a mistyped one may be a password.
func Parse(name, rules string) (*User, error) {
	u := &User{Name: name, enabled: true, selectors: []*selector{{}}}
	var open *selector
	for position, rule := range strings.Fields(rules) {
		if open == nil && rule[0] == '(' {
			open, rule = &selector{}, rule[1:]
			u.selectors = append(u.selectors, open)
		}
		var err error
		if open == nil {
			err = u.apply(rule)
		} else {
			rule, closes := strings.CutSuffix(rule, ")")
			if rule != "" {
				err = open.apply(rule)
			}
			if closes {
				open = nil
			}
		}
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", position+1, err)
		}
	}
	if open != nil {
		return nil, errors.New("a selector is not closed; end it with )")
	}
	u.complete()
	return u, nil
}

// apply applies a rule that stands outside parentheses.
func (u *User) apply(rule string) error {
	switch word := strings.ToLower(rule); {
	case rule[0] == '>':
		u.AddPassword(rule[1:])
	case rule[0] == '#':
		return u.AddDigest(rule[1:])
	case rule[0] == '<':
		return u.removePassword(sha256.Sum256([]byte(rule[1:])))
	case rule[0] == '!':
		hashed, err := parseDigest(rule[1:])
		if err != nil {
			return err
		}
		return u.removePassword(hashed)
	case word == "on" || word == "off":
		u.enabled = word == "on"
	case word == "nopass" || word == "resetpass":
		u.anyone, u.passwords = word == "nopass", nil
	case word == "clearselectors":
		u.selectors = u.selectors[:1]
	case word == "reset":
		*u = User{Name: u.Name, selectors: []*selector{{}}}
	case word == "sanitize-payload" || word == "skip-sanitize-payload": // ACL LIST prints these; the shards' own setting applies
	default:
		return u.selectors[0].apply(rule)
	}
	return nil
}

// apply applies a rule about commands, keys or channels.
func (s *selector) apply(rule string) error {
	word := strings.ToLower(rule)
	if alias, ok := aliases[word]; ok {
		return s.apply(alias)
	}
	switch {
	case rule[0] == '~':
		s.addKeys(rule[1:], true, true)
	case rule[0] == '%':
		access, pattern, found := strings.Cut(rule[1:], "~")
		if access = strings.ToUpper(access); !found || access == "" || strings.Trim(access, "RW") != "" {
			return errors.New("write a key permission as %R~pattern, %W~pattern or %RW~pattern")
		}
		s.addKeys(pattern, strings.Contains(access, "R"), strings.Contains(access, "W"))
	case rule[0] == '&':
		s.channels = append(s.channels, []byte(rule[1:]))
	case rule[0] == '+' || rule[0] == '-':
		parsed, err := parseCommandRule(rule[0] == '+', word[1:])
		s.commandRules = append(s.commandRules, parsed)
		return err
	case word == "resetkeys":
		s.keys = nil
	case word == "resetchannels":
		s.channels = nil
	default:
		return errors.New("not an ACL rule such as +@read, -flushall, ~prefix:* or &channel; only these kinds can be in parentheses")
	}
	return nil
}

// addKeys joins two permissions for one pattern, as Redis does: INCR needs a single pattern that allows both.
func (s *selector) addKeys(pattern string, read, write bool) {
	i := slices.IndexFunc(s.keys, func(p keyPattern) bool { return string(p.pattern) == pattern })
	if i < 0 {
		i, s.keys = len(s.keys), append(s.keys, newKeyPattern(pattern))
	}
	s.keys[i].read, s.keys[i].write = s.keys[i].read || read, s.keys[i].write || write
}

func parseCommandRule(allow bool, name string) (commandRule, error) {
	if name == "@all" {
		return commandRule{allow: allow, category: command.AllCategories}, nil
	} else if name, isCategory := strings.CutPrefix(name, "@"); isCategory {
		category, known := command.ParseCategory(name)
		if !known {
			return commandRule{}, errors.New("there is no such category; ACL CAT lists them")
		}
		return commandRule{allow: allow, category: category}, nil
	}
	parent, argument, narrowed := strings.Cut(name, "|")
	if command.Named(name) != nil || strings.Contains(parent, ".") { // modules' commands have a dot
		return commandRule{allow: allow, name: name}, nil
	}
	if spec := command.Named(parent); !narrowed || spec == nil || len(spec.Subcommands) > 0 || argument == "" {
		return commandRule{}, errors.New("there is no such command; COMMAND LIST lists them")
	} else if !allow {
		return commandRule{}, errors.New("a first argument can only be allowed; deny the command, then allow each argument, as in -select +select|0")
	}
	return commandRule{allow: true, name: parent, firstArgument: argument}, nil
}

// AddPassword gives a user that is not yet in use another password.
func (u *User) AddPassword(password string) {
	u.anyone, u.passwords = false, append(u.passwords, sha256.Sum256([]byte(password)))
}

// AddDigest is AddPassword for a SHA-256 digest in hexadecimal.
func (u *User) AddDigest(text string) error {
	hashed, err := parseDigest(text)
	if err == nil {
		u.anyone, u.passwords = false, append(u.passwords, hashed)
	}
	return err
}

func (u *User) removePassword(hashed digest) error {
	if !slices.Contains(u.passwords, hashed) {
		return errors.New("it removes a password that no earlier rule has added")
	}
	u.passwords = slices.DeleteFunc(u.passwords, func(known digest) bool { return known == hashed })
	return nil
}

func parseDigest(text string) (digest, error) {
	decoded, err := hex.DecodeString(text)
	if err != nil || len(decoded) != sha256.Size {
		return digest{}, errors.New("a hashed password is 64 hexadecimal digits")
	}
	return digest(decoded), nil
}
