// Package config reads Ringside's settings from a YAML file, RINGSIDE_*
// environment variables and flags, each overriding the one before.
//
// A setting's name is its field's `setting` tag. An error names the setting at
// fault and the fix, and never quotes a secret.
package config

import (
	"fmt"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/ring"
)

// The values of the settings that offer a choice.
const (
	Strict, Relaxed                     = "strict", "relaxed"
	FailWithError, FailWithMiss         = "error", "miss"
	PerProxy, PerUser, PerIP, PerClient = "proxy", "user", "ip", "client"
	Reject, Delay                       = "reject", "delay"
)

// Config is a valid configuration with its defaults filled in and its secrets
// read. It is not changed once loaded.
type Config struct {
	// Listen holds host:port and unix:///path addresses; see SplitAddress.
	Listen []string `setting:"listen"`
	// Admin and Probes are such addresses too, or empty when off.
	Admin      string `setting:"admin"`
	AdminToken string `setting:"admin_token"`
	Probes     string `setting:"probes"`
	DataDir    string `setting:"data_dir"`
	// Workers is the number of event loops; 0 follows the CPU quota.
	Workers       int           `setting:"workers"`
	Timeout       time.Duration `setting:"timeout"`
	ShutdownGrace time.Duration `setting:"shutdown_grace"`
	CrossShard    string        `setting:"cross_shard" choices:"strict relaxed"`
	OnFailure     string        `setting:"on_failure" choices:"error miss"`
	// MissRate caps the reads per second answered as misses for a failed shard.
	MissRate             float64 `setting:"miss_rate"`
	ReplicaReads         bool    `setting:"replica_reads"`
	SingleProxy          bool    `setting:"single_proxy"`
	AllowUnauthenticated bool    `setting:"allow_unauthenticated"`
	// SingleDatabase leaves the servers' other databases to other programs.
	SingleDatabase bool `setting:"single_database"`

	Placement Placement `setting:"placement"`
	// Exactly one of Shards and Cluster is not empty.
	Shards  []Shard    `setting:"-"`
	Cluster []Endpoint `setting:"-"`
	// DefaultShards is true if neither was set, so that Shards are the four
	// embedded ones.
	DefaultShards bool `setting:"-"`

	TLS        TLS         `setting:"tls"`
	ShardTLS   ShardTLS    `setting:"shard_tls"`
	Users      []User      `setting:"-"`
	RateLimits []RateLimit `setting:"rate_limits"`
	Breaker    Breaker     `setting:"breaker"`
	// Engine holds redis.conf settings for embedded shards.
	Engine map[string]string `setting:"engine"`
	Log    Log               `setting:"log"`
	Cache  []CacheRule       `setting:"cache"`
	Limits Limits            `setting:"limits"`

	// Warnings name the settings and variables that are valid but cannot do what was meant.
	Warnings []string `setting:"-"`

	spec    ring.Spec
	sources sources
}

// Placement says which shard each key belongs on. See ring.Spec.
type Placement struct {
	Scheme       string `setting:"scheme"`
	Hash         string `setting:"hash"`
	Tags         string `setting:"tags"`
	TagPattern   string `setting:"tag_pattern"`
	UnsignedChar bool   `setting:"unsigned_char"`
	Pins         []Pin  `setting:"pins"`
	// Record keeps the placement in force on the shards. Without it there is
	// no resharding.
	Record bool `setting:"record"`
	// Guard refuses to serve shards that have no record if their keys are not
	// where this placement puts them.
	Guard bool `setting:"guard"`
	// SharedWith names the other pools that store keys in the same databases by
	// other placements. If it is not empty, Record and Guard are false.
	SharedWith []string `setting:"shared_with"`
}

// Pin puts a prefix or a database on one shard.
type Pin struct {
	Prefix string `setting:"prefix"`
	DB     *int   `setting:"db"`
	Shard  string `setting:"shard"`
}

// Shard is one store of keys.
type Shard struct {
	// Name is never empty, but can hold any text: it is not safe as a file name.
	Name     string
	Weight   int
	Endpoint Endpoint

	// Named and Weighted are false where Name and Weight are defaults.
	Named, Weighted bool
	// HashAs, if set, is hashed in place of Name.
	HashAs     *string
	positional bool
	// gap is the number of deleted lines before this shard, as `position` settings imply.
	gap   int
	slots string
}

// TLS secures the listeners. With ClientCA, clients need a certificate.
type TLS struct {
	Cert     string `setting:"cert"`
	Key      string `setting:"key"`
	ClientCA string `setting:"client_ca"`
}

// ShardTLS applies to every rediss:// URL.
type ShardTLS struct {
	CA                 string `setting:"ca"`
	Cert               string `setting:"cert"`
	Key                string `setting:"key"`
	ServerName         string `setting:"server_name"`
	InsecureSkipVerify bool   `setting:"insecure_skip_verify"`
}

// User is an account of the proxy's clients. It has a Password, or its SHA-256
// in lower-case hex, or a password rule such as nopass.
type User struct {
	Name, Password, PasswordSHA256 string
	// Rules are in Redis's ACL syntax; empty allows everything.
	Rules string
}

// RateLimit is a token bucket for the commands that match Prefix and Class.
type RateLimit struct {
	Per    string `setting:"per" choices:"proxy user ip client"`
	Prefix string `setting:"prefix"`
	// Class is an ACL category in lower case, without its @.
	Class string `setting:"class"`
	// Rate is in commands per second.
	Rate   float64 `setting:"rate"`
	Burst  int     `setting:"burst"`
	Action string  `setting:"action" choices:"reject delay"`
}

// Breaker says when a shard counts as down.
type Breaker struct {
	Failures      int           `setting:"failures"`
	ProbeInterval time.Duration `setting:"probe_interval"`
}

// Log sets up the log.
type Log struct {
	Level  string `setting:"level" choices:"debug info warn error"`
	Format string `setting:"format" choices:"text json"`
}

// CacheRule protects the keys that match a glob pattern.
type CacheRule struct {
	Pattern string `setting:"pattern"`
	// TTLJitter is the fraction by which a time to live may vary.
	TTLJitter float64 `setting:"ttl_jitter"`
	// Local is the longest life of a copy kept in the proxy.
	Local        time.Duration `setting:"local"`
	StampedeWait time.Duration `setting:"stampede_wait"`
	Unlink       bool          `setting:"unlink"`
}

// Limits bounds what clients can make the proxy hold. Sizes are in bytes.
type Limits struct {
	Clients      int `setting:"clients"`
	ClientBuffer int `setting:"client_buffer" unit:"bytes"`
	RequestSize  int `setting:"request_size" unit:"bytes"`
	// Memory 0 follows the container's limit.
	Memory             int           `setting:"memory" unit:"bytes"`
	PrivateConnections int           `setting:"private_connections"`
	CrossShardBytes    int           `setting:"cross_shard_bytes" unit:"bytes"`
	LocalCache         int           `setting:"local_cache" unit:"bytes"`
	AuthTimeout        time.Duration `setting:"auth_timeout"`
}

func defaults() Config {
	return Config{
		Admin: "127.0.0.1:9379", DataDir: "ringside-data",
		Timeout: 2 * time.Second, ShutdownGrace: 25 * time.Second,
		CrossShard: Strict, OnFailure: FailWithError, MissRate: 1000,
		Placement: Placement{Scheme: ring.DefaultScheme, Record: true, Guard: true},
		Breaker:   Breaker{Failures: 5, ProbeInterval: 2 * time.Second},
		Log:       Log{Level: "info", Format: "text"},
		Limits: Limits{
			Clients: 20000, ClientBuffer: 128 << 20, RequestSize: 512 << 20, PrivateConnections: 16384,
			CrossShardBytes: 64 << 20, LocalCache: 64 << 20, AuthTimeout: 10 * time.Second,
		},
	}
}

// RingSpec returns the configured placement, which ring.New accepts. Its shards
// are in the order of Shards. With Cluster it is the zero Spec.
func (c *Config) RingSpec() ring.Spec { return c.spec }

// ValidateExclusiveOwnership returns an error if the shards also hold other pools'
// keys, which an operation that moves keys cannot tell from its own.
func (c *Config) ValidateExclusiveOwnership() error {
	if len(c.Placement.SharedWith) == 0 {
		return nil
	}
	return fmt.Errorf("the shards also hold the keys of the pools %q (`placement.shared_with`), which would be moved or deleted; "+
		"give each pool databases of its own, then remove that setting", c.Placement.SharedWith)
}

// HasEmbedded reports whether any shard lives in the proxy's own process.
func (c *Config) HasEmbedded() bool {
	return slices.ContainsFunc(c.Shards, func(shard Shard) bool { return shard.Endpoint.Embedded })
}

// AllDatabases reports whether clients can SELECT a database other than 0,
// which needs every shard's URL to use database 0, and SingleDatabase to be false.
func (c *Config) AllDatabases() bool {
	return len(c.Cluster) == 0 && !c.SingleDatabase && !slices.ContainsFunc(c.Shards, func(shard Shard) bool { return shard.Endpoint.Database != 0 })
}
