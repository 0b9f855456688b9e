package reshard

import (
	"context"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
)

// ForgottenShard is what `ringside forget` finds on one shard.
type ForgottenShard struct {
	Name      string `json:"name"`
	HasRecord bool   `json:"record"`
	// DeletedCount is the number of Ringside's own keys that have been deleted.
	DeletedCount int64 `json:"deleted"`
}

// ForgetPlan is the plan of `ringside forget`, and after Forget its result.
type ForgetPlan struct {
	// Pending says how the config differs from the record that is deleted.
	Pending string           `json:"pending,omitempty"`
	Shards  []ForgottenShard `json:"shards"`
}

// PlanForget returns an error if Ringside's own keys are still needed on the config's shards, unless isForced.
func PlanForget(ctx context.Context, fleet *backend.Fleet, cfg *config.Config, isForced bool) (ForgetPlan, error) {
	sites := placement.Visit(ctx, fleet.Shards(), nil)
	defer sites.Close()
	shards := make([]ForgottenShard, len(sites))
	err := parallel.Each(sites, func(i int, site placement.Site) error {
		shards[i] = ForgottenShard{Name: site.Shard.Name, HasRecord: site.Record != nil || site.Err != nil}
		if site.Conn == nil || site.Forbidden() {
			return placement.Blame(site.Shard.Name, fmt.Errorf("%w; make it reachable, or name the other shards with --shard", site.Err))
		}
		return nil
	})
	if err != nil {
		return ForgetPlan{}, err
	}
	newest, _ := sites.Readings().Newest() // checkRecordsUnused reports a tie
	if !isForced {
		if err := checkRecordsUnused(sites, newest); err != nil {
			return ForgetPlan{}, fmt.Errorf("%w (--force overrides this)", err)
		}
	}
	plan := ForgetPlan{Shards: shards}
	if newest != nil {
		plan.Pending = placement.Difference(newest.Current, cfg.RingSpec().Compact())
	}
	return plan, nil
}

func checkRecordsUnused(sites placement.Sites, newest *placement.Record) error {
	recorded := slices.DeleteFunc(slices.Clone(sites), func(site placement.Site) bool { return site.Record == nil })
	for _, site := range recorded {
		if site.Header.Deployment != recorded[0].Header.Deployment {
			return fmt.Errorf("shards %q and %q belong to different deployments; correct the URLs, or name one deployment's shards with --shard",
				recorded[0].Shard.Name, site.Shard.Name)
		}
	}
	if newest != nil && newest.Phase != placement.Stable {
		return fmt.Errorf("a reshard is in its %s phase, and only the record says which copy of a key is valid; end it with `ringside reshard`", newest.Phase)
	}
	servers, err := FindServers(recorded)
	if err != nil {
		return err
	}
	return parallel.Each(servers, func(_ int, server placement.Sites) error {
		clients, err := listClients(server[0].Conn, server[0].Header.Deployment)
		if len(clients) > 0 {
			return fmt.Errorf("a proxy at %s follows the record on %s, and would write it again; stop every proxy first", clients[0].address, describe(server))
		} else if backend.IsRefusal(err) {
			return nil
		}
		return placement.Blame(server[0].Shard.Name, err)
	})
}

// Forget deletes Ringside's own keys from the planned shards, except from other deployments' databases, and counts them there.
// It calls
// onShardDone from any goroutine.
func Forget(ctx context.Context, fleet *backend.Fleet, cfg *config.Config, shards []ForgottenShard, onShardDone func()) error {
	return parallel.Each(fleet.Shards(), func(i int, shard *backend.Shard) (err error) {
		defer onShardDone()
		shards[i].DeletedCount, err = deleteReservedKeys(ctx, shard, cfg.AllDatabases())
		return placement.Blame(shard.Name, err)
	})
}

func deleteReservedKeys(ctx context.Context, shard *backend.Shard, allDatabases bool) (deletedCount int64, err error) {
	sites := placement.Visit(ctx, []*backend.Shard{shard}, nil)
	defer sites.Close()
	conn := sites[0].Conn
	if conn == nil {
		return 0, sites[0].Err
	}
	foreignDatabases, err := sites[0].FindForeignDatabases(allDatabases, sites[0].Header.Deployment)
	if err != nil {
		return 0, err
	}
	databases, err := inventory.Databases(conn, allDatabases)
	if err != nil {
		return 0, err
	}
	for _, database := range databases {
		if slices.Contains(foreignDatabases, database.Number) {
			continue
		}
		if database.Number != 0 {
			if err := inventory.Select(conn, shard, database.Number); err != nil {
				return deletedCount, err
			}
		}
		scanner := inventory.Scanner{Match: placement.Prefix + "*", IncludesReserved: true}
		for !scanner.Done() {
			keys, err := scanner.Next(conn)
			if err != nil {
				return deletedCount, err
			}
			for _, key := range keys {
				reply, err := conn.Do("DEL", string(key))
				if err != nil {
					return deletedCount, err
				}
				deletedCount += reply.Int
			}
		}
	}
	return deletedCount, nil
}
