// Package draft writes config files for people to read and keep.
package draft

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ringside-proxy/ringside/config"
)

// Draft is a config with only the settings that matter.
type Draft struct {
	// Comments are printed first.
	Comments             []string  `yaml:"-"`
	Listen               string    `yaml:"listen,omitempty"`
	AllowUnauthenticated bool      `yaml:"allow_unauthenticated,omitempty"`
	SingleDatabase       bool      `yaml:"single_database,omitempty"`
	Timeout              string    `yaml:"timeout,omitempty"`
	Placement            Placement `yaml:"placement"`
	Shards               []Shard   `yaml:"shards"`
	Users                []User    `yaml:"users,omitempty"`
	Limits               Limits    `yaml:"limits,omitempty"`
}

// Placement is the section of that name.
type Placement struct {
	Scheme       string   `yaml:"scheme"`
	Hash         string   `yaml:"hash,omitempty"`
	Tags         string   `yaml:"tags,omitempty"`
	UnsignedChar bool     `yaml:"unsigned_char,omitempty"`
	SharedWith   []string `yaml:"shared_with,omitempty,flow"`
}

// Shard is an item of shards.
type Shard struct {
	Name       string  `yaml:"name,omitempty"`
	URL        URL     `yaml:"url"`
	Weight     *int    `yaml:"weight,omitempty"`
	HashAs     *string `yaml:"hash_as,omitempty"`
	Positional bool    `yaml:"positional,omitempty"`
	Position   int     `yaml:"position,omitempty"`
	Slots      string  `yaml:"slots,omitempty"`
}

// URL is an endpoint that is written with its passwords.
type URL config.Endpoint

// MarshalText implements encoding.TextMarshaler.
func (u URL) MarshalText() ([]byte, error) { return []byte(config.Endpoint(u).URL()), nil }

// User is an item of users.
type User struct {
	Name     string `yaml:"name"`
	Password string `yaml:"password"`
}

// Limits is the section of that name.
type Limits struct {
	Clients int `yaml:"clients,omitempty"`
}

// HidePasswords replaces each password, for a draft that goes to a terminal.
func (d *Draft) HidePasswords() {
	var secrets []*string
	for i := range d.Shards {
		secrets = append(secrets, &d.Shards[i].URL.Password, &d.Shards[i].URL.SentinelPassword)
	}
	for i := range d.Users {
		secrets = append(secrets, &d.Users[i].Password)
	}
	hidden := false
	for _, secret := range secrets {
		if *secret != "" {
			*secret, hidden = "HIDDEN", true
		}
	}
	if hidden {
		d.Comments = append(d.Comments, "Passwords are hidden on a terminal. Redirect the output to a file to get them.")
	}
}

// Text returns the file, having checked that it loads.
func (d *Draft) Text() (string, error) {
	var text strings.Builder
	for _, comment := range d.Comments {
		fmt.Fprintln(&text, strings.TrimSpace("# "+strings.Map(printable, comment)))
	}
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(d); err != nil {
		return "", err
	}
	if _, err := config.Parse([]byte(text.String())); err != nil {
		return "", fmt.Errorf("the result would not be a valid config: %w", err)
	}
	return text.String(), nil
}

// printable keeps a name in a comment from ending the comment.
func printable(r rune) rune {
	if strconv.IsPrint(r) {
		return r
	}
	return '?'
}
