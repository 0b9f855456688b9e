package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
)

// Site is a shard, a connection to it and its record. Conn is nil if the shard
// could not be reached.
type Site struct {
	Shard *backend.Shard
	Conn  *backend.Conn
	Reading
}

// Sites is the outcome of Visit.
type Sites []Site

// Visit connects to each shard and reads its record.
func Visit(ctx context.Context, shards []*backend.Shard, known *Record) Sites {
	sites := make(Sites, len(shards))
	_ = parallel.Each(shards, func(i int, shard *backend.Shard) error {
		sites[i] = visitShard(ctx, shard, known, toolName)
		return nil
	})
	return sites
}

// toolName names a connection that carries no client's keys.
const toolName = namePrefix + "tool"

func visitShard(ctx context.Context, shard *backend.Shard, known *Record, clientName string) Site {
	conn, err := shard.Dial(ctx, backend.DialOptions{})
	if err == nil {
		_, err = conn.Do("CLIENT", "SETNAME", clientName)
	}
	// A user that may not name connections cannot reshard either, so there is no fence to escape.
	if conn == nil || err != nil && !backend.IsReply(err) {
		closeConn(conn)
		return Site{Shard: shard, Err: err, Endpoint: digestEndpoint(shard.Endpoint())}
	}
	site := Site{Shard: shard, Conn: conn, Reading: readSite(shard, conn, known)}
	if !site.Answered() {
		conn.Close()
		site.Conn = nil
	}
	return site
}

// ReadNewest returns the record in force on the sites, or nil. It reads again those that seem to mismatch it, because
// their readings may be from before a reshard's last steps.
func (sites Sites) ReadNewest() (*Record, error) {
	newest, err := sites.Readings().Newest()
	if newest == nil {
		return nil, err
	}
	_ = parallel.Each(sites, func(i int, site Site) error {
		if site.Conn != nil && site.Mismatch(newest, site.Shard.Name) != nil {
			sites[i].Reading = readSite(site.Shard, site.Conn, newest)
		}
		return nil
	})
	return sites.Readings().Newest()
}

// FindForeignDatabases returns the databases that the site's clients can select and that hold the record of another
// deployment than the given one. No tool may move or delete their keys.
func (site Site) FindForeignDatabases(allDatabases bool, deployment string) (numbers []int, err error) {
	if !allDatabases {
		return nil, nil
	}
	databases, err := inventory.Databases(site.Conn, true)
	if err != nil {
		return nil, err
	}
	for _, database := range databases[1:] {
		var header Header
		err := inventory.RunInDatabase(site.Conn, site.Shard, database.Number, func() (err error) {
			header, err = ReadHeader(site.Conn)
			return err
		})
		if errors.Is(err, ErrUnreadable) || !header.Missing() && header.Deployment != deployment {
			numbers = append(numbers, database.Number)
		} else if err != nil && !backend.IsRefusal(err) {
			return nil, err
		}
	}
	return numbers, nil
}

// CheckNoForeignDatabase returns an error if FindForeignDatabases finds any.
func (site Site) CheckNoForeignDatabase(allDatabases bool, deployment string) error {
	numbers, err := site.FindForeignDatabases(allDatabases, deployment)
	if len(numbers) > 0 {
		return fmt.Errorf("its database %d is a shard of another deployment, whose keys would be moved or deleted; "+
			"set `single_database: true` on every proxy, and only database 0 is used", numbers[0])
	}
	return err
}

// ReplaceRecord writes next over the records that the named sites were read with, and announces it. Rivals name the
// members in the same order, and so exclude each other at the first.
func (sites Sites) ReplaceRecord(names []string, next *Record) error {
	byName := map[string]Site{}
	for _, site := range sites {
		byName[site.Shard.Name] = site
	}
	err := FirstThenRest(names, func(name string) error {
		return Blame(name, Swap(byName[name].Conn, byName[name].Header, next.Encode(name), 0))
	})
	if err != nil {
		return err
	}
	_ = parallel.Each(names, func(_ int, name string) error { return Announce(byName[name].Conn) }) // proxies also poll
	return nil
}

// Close closes the connections.
func (sites Sites) Close() {
	for _, site := range sites {
		closeConn(site.Conn)
	}
}

// Only returns the sites of the named shards.
func (sites Sites) Only(names []string) Sites {
	isNamed := newNameSet(names)
	return slices.DeleteFunc(slices.Clone(sites), func(site Site) bool { return !isNamed[site.Shard.Name] })
}

// Readings returns the sites' readings by the names of their shards.
func (sites Sites) Readings() Readings {
	readings := Readings{}
	for _, site := range sites {
		readings[site.Shard.Name] = site.Reading
	}
	return readings
}

// Blame names the shard in an error that is not nil.
func Blame(shard string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("shard %q: %w", shard, err)
}

// TwinsError reports two shards that are one database.
func TwinsError(first, second string) error {
	return fmt.Errorf("shards %q and %q are the same database of one server; correct one URL", first, second)
}

// FirstThenRest runs a write on the first item alone, so that rivals who start
// at the same one exclude each other there, and then on the others at once.
func FirstThenRest[Item any](items []Item, write func(Item) error) error {
	if len(items) == 0 {
		return nil
	}
	if err := write(items[0]); err != nil {
		return err
	}
	return parallel.Each(items[1:], func(_ int, item Item) error { return write(item) })
}
