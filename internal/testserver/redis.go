package testserver

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Options describes a Redis server. The zero value is a plain one on loopback
// that saves nothing.
type Options struct {
	// Config holds lines of redis.conf, such as "maxmemory 1mb".
	Config []string
	// Password is required of clients, and presented to a primary.
	Password string
	// Unix makes the server listen on a Unix socket only.
	Unix bool
	// TLS makes the server speak TLS only, with a certificate from this
	// authority. It demands a client certificate too, unless Config has
	// "tls-auth-clients no".
	TLS *Authority
	// Dir is the working directory, for example one that holds a dump.rdb.
	Dir string
}

// Redis is a running redis-server.
type Redis struct {
	*Process
	// Addr is host:port, or the path of a Unix socket.
	Addr string
	// Dir is where the server keeps its files.
	Dir string

	options Options
}

// listening matches what a server or a Sentinel logs once it owns its sockets.
var listening = regexp.MustCompile(`(?i)server (initialized|started)|ready to accept|sentinel (run)?id is`)

// StartRedis starts a server with the given lines of redis.conf.
func StartRedis(t testing.TB, config ...string) *Redis {
	t.Helper()
	return StartRedisWith(t, Options{Config: config})
}

// StartShards starts several plain servers.
func StartShards(t testing.TB, count int, config ...string) []*Redis {
	t.Helper()
	servers := make([]*Redis, count)
	for i := range servers {
		servers[i] = StartRedis(t, config...)
	}
	return servers
}

// StartRedisWith starts a server. Like Start and Restart, it returns once the
// server listens: one with files to load may still answer LOADING (see WaitLoaded).
func StartRedisWith(t testing.TB, options Options) *Redis {
	t.Helper()
	lines := []string{`save ""`, "repl-diskless-sync-delay 0"}
	if options.Password != "" {
		lines = append(lines, "masterauth "+strconv.Quote(options.Password))
	}
	return startServer(t, options, lines)
}

func startServer(t testing.TB, options Options, lines []string, flags ...string) *Redis {
	t.Helper()
	program := Program(t, cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	server := &Redis{Dir: options.Dir, options: options}
	private := ShortDir(t)
	if server.Dir == "" {
		server.Dir = private
	}
	lines = append(lines, "bind 127.0.0.1", "dir "+strconv.Quote(server.Dir))
	switch {
	case options.Unix:
		server.Addr = filepath.Join(private, "redis.sock")
		lines = append(lines, "port 0", "unixsocket "+strconv.Quote(server.Addr))
	case options.TLS != nil:
		server.Addr = FreeAddr(t)
		pair := options.TLS.Issue("redis")
		lines = append(lines, "port 0", "tls-port "+Port(server.Addr), "tls-replication yes",
			"tls-cert-file "+strconv.Quote(pair.CertFile), "tls-key-file "+strconv.Quote(pair.KeyFile),
			"tls-ca-cert-file "+strconv.Quote(options.TLS.File))
	default:
		server.Addr = FreeAddr(t)
		lines = append(lines, "port "+Port(server.Addr))
	}
	if options.Password != "" {
		lines = append(lines, "requirepass "+strconv.Quote(options.Password))
	}
	file := WriteFile(t, filepath.Join(private, "redis.conf"), strings.Join(append(lines, options.Config...), "\n")+"\n")
	server.Process = &Process{t: t, program: program, args: append([]string{file}, flags...), dir: server.Dir}
	server.ready = func() bool { return listening.MatchString(server.Output()) }
	server.launch()
	if options.Dir == "" {
		server.WaitLoaded()
	}
	return server
}

// URL returns the server's address, with its password, as a config names it.
func (r *Redis) URL() string {
	address := url.URL{Scheme: "redis", Host: r.Addr}
	if r.options.Unix {
		address = url.URL{Scheme: "unix", Path: r.Addr}
	} else if r.options.TLS != nil {
		address.Scheme = "rediss"
	}
	if r.options.Password != "" {
		address.User = url.UserPassword("", r.options.Password)
	}
	return address.String()
}

// Client returns a new authenticated connection. Its name tells the reshard
// preflight that it is a tool; use Dial for a client that bypasses the proxy.
func (r *Redis) Client() *Client {
	r.t.Helper()
	var client *Client
	if r.options.TLS != nil {
		client = DialTLS(r.t, r.Addr, r.options.TLS.ClientConfig("test"))
	} else {
		client = Dial(r.t, r.Addr)
	}
	if r.options.Password != "" {
		client.Expect("OK", "AUTH", r.options.Password)
	}
	client.Do("CLIENT", "SETNAME", "ringside:test") // an ACL may deny it
	return client
}

// Text runs one command on a connection of its own, and formats the reply.
func (r *Redis) Text(args ...string) string {
	r.t.Helper()
	client := r.Client()
	defer client.Close()
	return client.Text(args...)
}

// Info returns one field of INFO, or "" if there is none.
func (r *Redis) Info(field string) string {
	r.t.Helper()
	return InfoField(r.Text("INFO", "all"), field)
}

// InfoField returns one field of an INFO reply, or "" if there is none.
func InfoField(info, field string) string {
	for line := range strings.Lines(info) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// WaitLoaded waits until the server has read its files.
func (r *Redis) WaitLoaded() {
	r.t.Helper()
	Eventually(r.t, "the server has loaded its data", func() bool { return r.Info("loading") != "1" })
}

// StartReplica starts a replica of the server and waits until it is in sync.
func (r *Redis) StartReplica() *Redis {
	r.t.Helper()
	options := r.options
	options.Dir = ""
	replica := StartRedisWith(r.t, options)
	replica.Text("REPLICAOF", "127.0.0.1", Port(r.Addr))
	replica.waitInSync()
	return replica
}

func (r *Redis) waitInSync() {
	r.t.Helper()
	Eventually(r.t, "the replica is in sync", func() bool { return r.Info("master_link_status") == "up" })
}
