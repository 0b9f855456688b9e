package acl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/config"
)

// DefaultUser is the name that AUTH with a password alone stands for.
const DefaultUser = "default"

// Table is the configured users. It never changes.
type Table struct{ users map[string]*User }

// NewTable compiles users. With none, everyone is the default user and may do everything.
func NewTable(users []config.User) (*Table, error) {
	if len(users) == 0 {
		users = []config.User{{Name: DefaultUser, Rules: "nopass " + Everything}}
	}
	t := &Table{users: map[string]*User{}}
	for _, wanted := range users {
		user, err := Parse(wanted.Name, cmp.Or(wanted.Rules, Everything))
		if err == nil && wanted.Password != "" {
			user.AddPassword(wanted.Password)
		}
		if err == nil && wanted.PasswordSHA256 != "" {
			err = user.AddDigest(wanted.PasswordSHA256)
		}
		if err != nil {
			return nil, fmt.Errorf("users: %q: %w", wanted.Name, err)
		}
		t.users[wanted.Name] = user
	}
	return t, nil
}

// Anonymous returns the user of a connection that has not logged in, or nil if it must.
func (t *Table) Anonymous() *User {
	if user := t.Named(DefaultUser); user != nil && user.anyone {
		return user
	}
	return nil
}

// Named returns the user with this name, or nil if there is none or it is off.
func (t *Table) Named(name string) *User {
	if user := t.users[name]; user != nil && user.enabled {
		return user
	}
	return nil
}

// Names lists the users.
func (t *Table) Names() []string { return slices.Sorted(maps.Keys(t.users)) }

// Authenticate returns nil unless the password is the user's.
func (t *Table) Authenticate(name string, password []byte) *User {
	// An unknown name takes as long as a wrong password.
	if user := cmp.Or(t.users[name], &User{}); user.accepts(password) {
		return user
	}
	return nil
}
