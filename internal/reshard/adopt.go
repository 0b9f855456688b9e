package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

// Adoption is the plan of `ringside adopt`, and after Apply its result.
type Adoption struct {
	Shard string `json:"shard"`
	// Cause says why proxies refuse the shard. It is empty if they do not.
	Cause string `json:"cause"`
	// KeyCount is the number of keys on the shard, and MisplacedCount those of them that belong on other shards.
	KeyCount       int64 `json:"keys"`
	MisplacedCount int64 `json:"misplaced"`
	// DeletedCount is the number of misplaced keys that are deleted.
	DeletedCount int64 `json:"deleted"`
	IsAdopted    bool  `json:"adopted"`
}

// AdoptOptions says which shard to adopt, and how.
type AdoptOptions struct {
	Shard string
	// DeleteMisplaced deletes every misplaced key. By default only those are deleted that a reshard has moved away
	// since the shard's backup, and that still exist on their owner.
	DeleteMisplaced bool
	// OnScan is told the number of keys in each batch that has been read.
	OnScan func(keyCount int)
}

// Adopter accepts a shard that proxies refuse with a placement.AdoptableError.
type Adopter struct {
	fleet   *backend.Fleet
	cfg     *config.Config
	options AdoptOptions
	// plannedHeader is the shard's header when the plan was made. Apply does nothing if it has changed.
	plannedHeader placement.Header
}

// NewAdopter returns an Adopter for a shard of the config.
func NewAdopter(fleet *backend.Fleet, cfg *config.Config, options AdoptOptions) (*Adopter, error) {
	if names := cfg.RingSpec().Names(); !slices.Contains(names, options.Shard) {
		// The argument is not quoted, since it may be a URL with a password.
		return nil, fmt.Errorf("the config has no shard of that name; its shards are %s", some(names))
	}
	return &Adopter{fleet: fleet, cfg: cfg, options: options}, nil
}

// adoptionTarget is the shards as one step of an adoption has read them.
type adoptionTarget struct {
	sites placement.Sites
	site  placement.Site
	// record is nil if no shard has one.
	record *placement.Record
	cause  string
}

func (a *Adopter) findTarget(sites placement.Sites) (t adoptionTarget, err error) {
	name := a.options.Shard
	t.sites = sites
	t.record, err = t.sites.ReadNewest()
	t.site = t.sites.Only([]string{name})[0]
	if err = cmp.Or(placement.Blame(name, t.site.Err), err); err != nil {
		return t, err
	}
	if t.record == nil {
		t.cause = "no shard has a placement record, so a new deployment starts with the config's placement"
		return t, t.sites.Readings().CheckAllAnswered()
	}
	if err := t.sites.Readings().ConfirmDeployment(t.record); err != nil {
		return t, err
	}
	mismatch := t.site.Mismatch(t.record, name)
	adoptable, isAdoptable := errors.AsType[placement.AdoptableError](mismatch)
	switch {
	case isAdoptable:
		t.cause = adoptable.Cause
	case mismatch != nil:
		return t, placement.Blame(name, mismatch)
	case !slices.Contains(t.record.Members(), name):
		return t, fmt.Errorf("the placement in force gives shard %q no keys; add it with `ringside reshard`", name)
	case t.site.Header.Missing():
		t.cause = "its server has no placement record"
	}
	return t, nil
}

// Plan reads the shard's keys and changes nothing.
func (a *Adopter) Plan(ctx context.Context) (Adoption, error) {
	sites := placement.Visit(ctx, a.fleet.Shards(), nil)
	defer sites.Close()
	t, err := a.findTarget(sites)
	if err != nil {
		return Adoption{}, err
	}
	a.plannedHeader = t.site.Header
	return a.scanKeys(ctx, t, nil)
}

// Apply deletes the outdated keys, and then writes the record, so that proxies never list them.
func (a *Adopter) Apply(ctx context.Context) (Adoption, error) {
	name := a.options.Shard
	sites := placement.Visit(ctx, a.fleet.Shards(), nil)
	defer sites.Close()
	t, err := a.findTarget(sites)
	if err != nil {
		return Adoption{}, err
	} else if t.site.Header != a.plannedHeader {
		return Adoption{}, placement.Blame(name, fmt.Errorf("%w since the plan was made; run the command again", placement.ErrChanged))
	}
	target, err := newLink(t.site)
	if err != nil {
		return Adoption{}, err
	}
	adoption, err := a.scanKeys(ctx, t, target)
	if err != nil || t.cause == "" {
		return adoption, err
	}
	if t.record == nil {
		err = placement.CreateFirstRecord(a.cfg, t.sites)
	} else {
		next, holders := t.sites.Readings().PlanAdoption(t.record, name)
		err = t.sites.ReplaceRecord(append(holders, name), next)
	}
	if errors.Is(err, placement.ErrChanged) {
		err = fmt.Errorf("%w, since a proxy or another command wrote it meanwhile; run this command again", err)
	}
	adoption.IsAdopted = err == nil
	return adoption, err
}

// scanKeys counts the shard's keys. It deletes those to be deleted through target, unless that is nil.
func (a *Adopter) scanKeys(ctx context.Context, t adoptionTarget, target *link) (Adoption, error) {
	name := a.options.Shard
	adoption := Adoption{Shard: name, Cause: t.cause}
	spec := a.cfg.RingSpec()
	if t.record != nil {
		spec = t.record.Current
	}
	current, err := ring.New(spec)
	if err != nil {
		return adoption, err
	}
	// Until a reshard is decided keys have copies, which are not misplaced.
	isUndecided := t.record != nil && !t.record.Phase.Decided()
	foreignDatabases, err := t.site.FindForeignDatabases(a.cfg.AllDatabases(), t.site.Header.Deployment)
	if err != nil {
		return adoption, placement.Blame(name, err)
	}
	links := map[string]*link{}
	for _, site := range t.sites {
		if site.Conn != nil {
			links[site.Shard.Name] = &link{shard: site.Shard, conn: site.Conn}
		}
	}
	if target != nil {
		links[name] = target
	}
	defer keepOpen(slices.Collect(maps.Values(links)))()
	readings := t.sites.Readings()
	err = inventory.Walk(ctx, t.site.Shard, a.cfg.AllDatabases(), 0, func(batch inventory.Batch) error {
		if slices.Contains(foreignDatabases, batch.DB) {
			return nil
		}
		adoption.KeyCount += int64(len(batch.Keys))
		a.options.OnScan(len(batch.Keys))
		misplaced := map[string][][]byte{}
		for _, key := range batch.Keys {
			if owner := current.Name(current.Locate(batch.DB, key)); owner != name && !isUndecided {
				misplaced[owner] = append(misplaced[owner], key)
			}
		}
		for owner, keys := range misplaced {
			adoption.MisplacedCount += int64(len(keys))
			isSuperseded := t.cause != "" && t.site.Record != nil && readings[owner].Header == t.record.Header(owner)
			if t.record == nil || !a.options.DeleteMisplaced && !isSuperseded {
				continue
			}
			if !a.options.DeleteMisplaced {
				var err error
				if keys, err = links[owner].filterExistingKeys(batch.DB, keys); err != nil {
					return err
				}
			}
			adoption.DeletedCount += int64(len(keys))
			if target != nil {
				if err := target.deleteKeys(batch.DB, keys); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return adoption, blameOnce(name, err)
}

// filterExistingKeys returns those of the keys that exist in a database of the link's shard.
func (l *link) filterExistingKeys(db int, keys [][]byte) (existing [][]byte, err error) {
	err = l.use(func(conn *backend.Conn) error {
		if db != 0 {
			if err := inventory.Select(conn, l.shard, db); err != nil {
				return err
			}
		}
		replies, err := pipeline(conn, len(keys), func(i int) [][]byte { return append(words("EXISTS"), keys[i]) })
		for i, reply := range replies {
			if reply.Int == 1 {
				existing = append(existing, keys[i])
			}
		}
		if err == nil && db != 0 {
			err = inventory.Select(conn, l.shard, 0)
		}
		return err
	})
	return existing, err
}
