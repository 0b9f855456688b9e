package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	embeddedURL = "embedded"
	unixPrefix  = "unix://"
	urlForms    = "redis://[user:password@]host[:port][/db], rediss://..., unix:///path[?db=N], redis+sentinel://host:port,host:port/name[/db] or embedded"
)

// Endpoint says how to reach a shard.
type Endpoint struct {
	Embedded bool
	// Network is tcp or unix.
	Network string
	// Addresses has one entry, unless they are those of Sentinels.
	Addresses      []string
	User, Password string
	// Database is the one that clients see as database 0.
	Database int
	TLS      bool

	SentinelName, SentinelUser, SentinelPassword string
	SentinelTLS                                  bool
}

// String returns the endpoint's URL without credentials.
func (e Endpoint) String() string {
	e.User, e.Password, e.SentinelUser, e.SentinelPassword = "", "", "", ""
	return e.URL()
}

// Location identifies the database that the endpoint leads to, whatever its credentials, TLS settings, letter case
// and order of Sentinels. Placement records store its digest, so its format never changes.
func (e Endpoint) Location() string {
	e.TLS = false
	e.SentinelTLS = false
	if e.Network == "tcp" {
		e.Addresses = strings.Split(strings.ToLower(strings.Join(e.Addresses, ",")), ",")
		slices.Sort(e.Addresses)
	}
	return e.String()
}

// URL returns the text that ParseEndpoint reads as e. It holds the passwords.
func (e Endpoint) URL() string {
	if e.Embedded {
		return embeddedURL
	}
	u, query := url.URL{Scheme: "redis"}, url.Values{}
	if e.TLS {
		u.Scheme = "rediss"
	}
	if e.SentinelName != "" {
		u.Scheme, u.Path = u.Scheme+"+sentinel", "/"+e.SentinelName
		if e.SentinelTLS != e.TLS {
			query.Set("sentinel_tls", strconv.FormatBool(e.SentinelTLS))
		}
		if e.SentinelUser != "" {
			query.Set("sentinel_username", e.SentinelUser)
		}
		if e.SentinelPassword != "" {
			query.Set("sentinel_password", e.SentinelPassword)
		}
	}
	host := strings.Join(e.Addresses, ",")
	if e.Network == "unix" {
		u.Scheme, u.Path, host = "unix", host, ""
		if e.Database != 0 {
			query.Set("db", strconv.Itoa(e.Database))
		}
	} else if e.Database != 0 {
		u.Path += "/" + strconv.Itoa(e.Database)
	}
	if e.User != "" || e.Password != "" {
		host = url.UserPassword(e.User, e.Password).String() + "@" + host
	}
	text := u.Scheme + "://" + host + u.EscapedPath()
	if len(query) > 0 {
		text += "?" + query.Encode()
	}
	return text
}

// ParseEndpoint reads a shard's URL. Its errors quote no part that could be a password.
func ParseEndpoint(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, embeddedURL) {
		return Endpoint{Embedded: true}, nil
	}
	e := Endpoint{Network: "tcp"}
	scheme, rest, _ := strings.Cut(text, "://")
	scheme, sentinel := strings.CutSuffix(strings.ToLower(scheme), "+sentinel")
	switch {
	case scheme == "redis" || scheme == "valkey":
	case scheme == "rediss" || scheme == "valkeys":
		e.TLS, e.SentinelTLS = true, sentinel
	case scheme == "unix" && !sentinel:
		e.Network = "unix"
	default:
		return e, errors.New("not a shard's URL; write " + urlForms)
	}

	// net/url cannot read a list of hosts, so it gets the URL without them.
	authority, tail := rest, ""
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		authority, tail = rest[:end], rest[end:]
	}
	hostsStart := strings.LastIndexByte(authority, '@') + 1
	u, err := url.Parse("redis://" + authority[:hostsStart] + "host" + tail)
	if err != nil || strings.Contains(tail, "#") || e.Network == "tcp" && strings.Contains(tail, "@") {
		return e, errors.New("the URL is malformed; in a password write / ? # % @ and space as %2F %3F %23 %25 %40 %20, or use password_file")
	}
	e.User = u.User.Username()
	if password, given := u.User.Password(); given {
		e.Password = password
	} else {
		// As in redis-cli, a lone word before the @ is the password.
		e.User, e.Password = "", e.User
	}
	if err := e.setLocation(authority[hostsStart:], u.Path, sentinel); err != nil {
		return e, err
	}
	return e, e.setOptions(u.RawQuery)
}

func (e *Endpoint) setLocation(hosts, path string, sentinel bool) error {
	if e.Network == "unix" {
		if hosts != "" || len(path) < 2 {
			return errors.New("a socket's path must be absolute; write unix:///path/to/redis.sock")
		}
		e.Addresses = []string{path}
		return nil
	}
	path, defaultPort := strings.Trim(path, "/"), "6379"
	if sentinel {
		defaultPort = "26379"
		if e.SentinelName, path, _ = strings.Cut(path, "/"); e.SentinelName == "" {
			return errors.New("the primary's name is missing; write redis+sentinel://host:26379/mymaster")
		}
	} else if strings.Contains(hosts, ",") {
		return errors.New("a URL has one host; list each shard on its own, or use redis+sentinel:// for Sentinels")
	}
	for address := range strings.SplitSeq(hosts, ",") {
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			address += ":" + defaultPort
		}
		host, port, err := splitHostPort(address)
		if err != nil || host == "" || port == 0 {
			return errors.New("the URL needs a host and a port from 1 to 65535, as in redis://redis-a:6379")
		}
		e.Addresses = append(e.Addresses, address)
	}
	if path == "" {
		return nil
	}
	return e.setDatabase(path)
}

func (e *Endpoint) setDatabase(text string) error {
	db, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("the URL's database is not a number; write it as in redis://redis-a:6379/2")
	}
	e.Database = int(db)
	return nil
}

func (e *Endpoint) setOptions(rawQuery string) error {
	unknown := errors.New("the URL has an unknown or malformed option; there is db, and for Sentinels sentinel_username, sentinel_password and sentinel_tls=true|false")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return unknown
	}
	for name := range query {
		switch value := query.Get(name); {
		case name == "db":
			if err := e.setDatabase(value); err != nil {
				return err
			}
		case e.SentinelName == "":
			return unknown
		case name == "sentinel_username":
			e.SentinelUser = value
		case name == "sentinel_password":
			e.SentinelPassword = value
		case name == "sentinel_tls" && (value == "true" || value == "false"):
			e.SentinelTLS = value == "true"
		default:
			return unknown
		}
	}
	return nil
}

func splitHostPort(address string) (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune("/[]\x7f", r) }) {
		return "", 0, errors.New("invalid host")
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, int(number), err
}

// SplitAddress returns the arguments of net.Listen for an address of Listen,
// Admin or Probes.
func SplitAddress(address string) (network, where string) {
	if path, ok := strings.CutPrefix(address, unixPrefix); ok {
		return "unix", path
	}
	return "tcp", address
}

// IsLocal reports whether only this machine can reach a listening address.
func IsLocal(address string) bool {
	network, where := SplitAddress(address)
	host, _, _ := net.SplitHostPort(where)
	return network == "unix" || strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func checkAddress(setting, address string) error {
	network, where := SplitAddress(address)
	if _, _, err := splitHostPort(where); where == "" || network == "tcp" && err != nil {
		if at := strings.LastIndexByte(address, '@'); at >= 0 {
			address = "..." + address[at:] // a client's URL, with its password
		}
		return fmt.Errorf("%s: %q is not an address; write host:port, as in 127.0.0.1:6379, or unix:///path", setting, address)
	}
	return nil
}
