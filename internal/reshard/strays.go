package reshard

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/placement"
)

// Repairer moves keys that are on the wrong shard to their owner, while proxies
// serve. Each write is void if the shard's record has changed since the sites
// were read, so a reshard cannot start under it.
type Repairer struct {
	links map[string]*link
	// deleteShadowed deletes a stray whose owner has a value of its own.
	deleteShadowed bool
	// Close must be called before the sites are closed.
	Close func()
}

// NewRepairer uses the connections of sites, which must all have answered.
func NewRepairer(sites placement.Sites, deleteShadowed bool) (*Repairer, error) {
	r := &Repairer{links: map[string]*link{}, deleteShadowed: deleteShadowed}
	for _, site := range sites {
		if site.Err != nil {
			return nil, placement.Blame(site.Shard.Name, site.Err)
		} else if site.Record != nil && site.Record.Phase != placement.Stable {
			return nil, errors.New("a reshard has not ended; repair when it has")
		}
		l, err := newLink(site)
		if err != nil {
			return nil, err
		}
		r.links[site.Shard.Name] = l
	}
	r.Close = keepOpen(slices.Collect(maps.Values(r.links)))
	return r, nil
}

// BringHome moves one key of a batch, which was read from the shard named from,
// and reports whether it did. It never replaces a value at the owner: the key is
// built there under a private name, and renamed only if its own is free.
func (r *Repairer) BringHome(ctx context.Context, batch inventory.Batch, key []byte, from, owner string) (moved bool, err error) {
	source, home := r.links[from], r.links[owner]
	if home == nil {
		return false, nil
	}
	exists, err := home.apply(batch.DB, [][][]byte{{[]byte("EXISTS"), key}})
	if err == nil && exists.Int == 0 {
		moved, err = r.copyIfFree(ctx, batch, key, source, home)
	}
	if err == nil && (moved || r.deleteShadowed) {
		// The copy must outlive a failover before the original goes.
		if err = home.awaitReplicas(ctx, replicaPatience); err == nil {
			_, err = source.apply(batch.DB, [][][]byte{source.removal(key)})
		}
	}
	return moved, err
}

func (r *Repairer) copyIfFree(ctx context.Context, batch inventory.Batch, key []byte, source, home *link) (bool, error) {
	private := []byte(placement.Prefix + "stray:" + placement.NewID())
	defer func() { _, _ = home.apply(batch.DB, [][][]byte{home.removal(private)}) }() // only if the rename did not happen
	values, err := measure(batch.Conn, [][]byte{key})
	if err != nil {
		return false, err
	}
	way := route{source: batch.Conn, from: source.traits, to: home, db: batch.DB, typed: new(bool), alias: private, onPage: func(int64) error { return context.Cause(ctx) }}
	if err := way.carry(values); err != nil {
		return false, err
	}
	renamed, err := home.apply(batch.DB, [][][]byte{{[]byte("RENAMENX"), private, key}})
	if backend.IsReply(err) && strings.Contains(err.Error(), "no such key") {
		return true, nil // the stray has expired, or been deleted
	}
	return renamed.Int == 1, err
}
