package reshard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
)

// A fence gives proxies this long to follow the record. Before the copy nobody
// waits, so there is time even for a proxy that hears no hints.
const (
	copyGrace = placement.PollInterval + time.Second
	holdGrace = 500 * time.Millisecond
)

// client is a line of CLIENT LIST.
type client struct {
	id, address, name, db, command string
	flags, protocol, redirectID    string
	idleSeconds                    int
}

// listClients returns the lines that hold the given text.
func listClients(conn *backend.Conn, text string) ([]client, error) {
	reply, err := conn.Do("CLIENT", "LIST")
	if err != nil {
		return nil, fmt.Errorf("CLIENT LIST: %w", err)
	}
	var clients []client
	for line := range strings.Lines(reply.Text()) {
		if !strings.Contains(line, text) {
			continue
		}
		var c client
		for field := range strings.FieldsSeq(line) {
			switch name, value, _ := strings.Cut(field, "="); name {
			case "id":
				c.id = value
			case "addr":
				c.address = value
			case "name":
				c.name = value
			case "db":
				c.db = value
			case "cmd":
				c.command = value
			case "flags":
				c.flags = value
			case "resp":
				c.protocol = value
			case "redir":
				c.redirectID = value
			case "idle":
				c.idleSeconds, _ = strconv.Atoi(value) // a server without the field has no idle clients
			}
		}
		clients = append(clients, c)
	}
	return clients, nil
}

// fenceServer returns once no connection to these shards of one server follows
// another record than its link's, and says how many it had to close. One list
// serves them all: a list for each would cost the square of their number.
func fenceServer(ctx context.Context, links []*link, deadline time.Time) (closed int, err error) {
	byShard := map[string]*link{}
	for _, l := range links {
		byShard[l.header.Shard] = l
	}
	for pause := time.Millisecond; ; pause = min(pause*3/2, 50*time.Millisecond) {
		if err := sleep(ctx, min(pause, time.Until(deadline))); err != nil {
			return 0, err
		}
		asked := time.Now()
		var clients []client
		if err := links[0].use(func(conn *backend.Conn) (err error) {
			clients, err = listClients(conn, "name=ringside:")
			return err
		}); err != nil {
			return 0, err
		}
		stale := map[*link][]string{}
		for _, c := range clients {
			name, _ := placement.ParseClientName(c.name)
			if l := byShard[name.Shard]; l != nil && l.header.Fences(name) && l.isUsedBy(c, name) {
				stale[l] = append(stale[l], c.id)
			}
		}
		if len(stale) > 0 && asked.Before(deadline) {
			pause = max(pause, time.Since(asked)) // a long list must leave the server time for the proxies
			continue
		}
		for _, ids := range stale {
			closed += len(ids)
		}
		return closed, parallel.Each(slices.Collect(maps.Keys(stale)), func(_ int, l *link) error { return l.closeClients(stale[l]) })
	}
}

// isUsedBy tells the link's shard from one of the same name that another deployment has in another database.
func (l *link) isUsedBy(c client, name placement.ClientName) bool {
	return name.Deployment == l.header.Deployment || c.db == strconv.Itoa(l.shard.Endpoint().Database)
}

func (l *link) closeClients(ids []string) error {
	return l.use(func(conn *backend.Conn) error {
		// A deposed mover must not close the connections that follow its successor.
		if header, err := placement.ReadHeader(conn); err != nil {
			return err
		} else if header != l.header {
			return placement.ErrChanged
		}
		replies, err := pipeline(conn, len(ids), func(i int) [][]byte { return words("CLIENT", "KILL", "ID", ids[i]) })
		for _, reply := range replies {
			err = cmp.Or(err, reply.Err())
		}
		if err != nil {
			return fmt.Errorf("CLIENT KILL: %w", err)
		}
		return nil
	})
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
