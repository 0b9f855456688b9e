package reshard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
)

// Servers holds, for each Redis server, the sites that are its databases. They
// share its clients, channels, memory and reports of changed keys.
type Servers []placement.Sites

// FindServers groups the sites that have a connection.
func FindServers(sites placement.Sites) (Servers, error) {
	sites = slices.DeleteFunc(slices.Clone(sites), func(site placement.Site) bool { return site.Conn == nil })
	alike := map[string]placement.Sites{}
	for _, site := range sites {
		identity := cmp.Or(site.Conn.RunID(), site.Shard.Address(), site.Shard.Name)
		alike[identity] = append(alike[identity], site)
	}
	found := make([]Servers, len(alike))
	err := parallel.Each(slices.Sorted(maps.Keys(alike)), func(i int, identity string) (err error) {
		found[i], err = tellApart(alike[identity])
		return err
	})
	return slices.Concat(found...), err
}

// tellApart groups sites that claim to be one server by whether they see each
// other's connections: a fence relies on that, and a clone or a lookalike can
// repeat a run_id. The claim stands where the clients cannot be listed, and
// there no fence can be raised either.
func tellApart(sites placement.Sites) (Servers, error) {
	if len(sites) == 1 {
		return Servers{sites}, nil
	}
	conns := make([]*backend.Conn, len(sites))
	for i, site := range sites {
		conns[i] = site.Conn
	}
	groups, err := backend.GroupByServer(conns)
	if backend.IsRefusal(err) {
		return Servers{sites}, nil
	} else if failure, hasFailed := errors.AsType[backend.ConnError](err); hasFailed {
		return nil, placement.Blame(sites[failure.Index].Shard.Name, err)
	}
	servers := make(Servers, len(groups))
	for i, group := range groups {
		for _, index := range group {
			servers[i] = append(servers[i], sites[index])
		}
	}
	return servers, nil
}

// Twins returns an error if two shards are one database under different URLs.
// Each key there would look like a stray with a copy on its owner.
func (servers Servers) Twins() error {
	for _, server := range servers {
		names := map[int]string{}
		for _, site := range server {
			db := site.Shard.Endpoint().Database
			if other, taken := names[db]; taken {
				return placement.TwinsError(other, site.Shard.Name)
			}
			names[db] = site.Shard.Name
		}
	}
	return nil
}

// numbers gives each shard the number of its server, from 1.
func (servers Servers) numbers() map[string]int {
	numbers := map[string]int{}
	for i, server := range servers {
		for _, site := range server {
			numbers[site.Shard.Name] = i + 1
		}
	}
	return numbers
}

// byServer groups links. One whose server is not known stands alone.
func byServer(links []*link) (groups [][]*link) {
	positions := map[int]int{}
	for _, l := range links {
		if at, seen := positions[l.server]; seen && l.server != 0 {
			groups[at] = append(groups[at], l)
		} else {
			positions[l.server], groups = len(groups), append(groups, []*link{l})
		}
	}
	return groups
}

// describe names a server by its shards.
func describe(server placement.Sites) string {
	if len(server) == 1 {
		return fmt.Sprintf("shard %q", server[0].Shard.Name)
	}
	names := make([]string, len(server))
	for i, site := range server {
		names[i] = strconv.Quote(site.Shard.Name)
	}
	return "the server of shards " + some(names)
}
