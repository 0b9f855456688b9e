// Package audit checks that shards can be reached and used, and that their keys
// are where they belong.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/ring"
)

// examples is the number of strays listed for each shard.
const examples = 10

// Options says how deep to look, and what to mend.
type Options struct {
	// Sample is the number of keys read from each database; 0 reads all.
	Sample int
	// Repair moves strays to their owners, and DeleteShadowed also deletes those
	// whose owner has a value of its own.
	Repair, DeleteShadowed bool
	// Begin, if set, is told how many keys there are to read, and Advance each
	// time that some have been, from any goroutine.
	Begin, Advance func(keys int64)
}

// Report is the outcome of Run.
type Report struct {
	OK bool `json:"ok"`
	// Placement is the one that keys were checked against: the record's, if any.
	Placement string   `json:"placement"`
	Recorded  bool     `json:"recorded"`
	Shards    []Shard  `json:"shards"`
	Problems  []string `json:"problems"`
	Warnings  []string `json:"warnings"`
}

// Shard is what was found on one shard. Its counts leave out Ringside's own keys.
type Shard struct {
	Name    string `json:"name"`
	URL     string `json:"url"`
	Reached bool   `json:"reached"`
	Version string `json:"version,omitempty"`
	Keys    int64  `json:"keys"`
	Checked int64  `json:"checked"`
	// Misplaced counts the strays found, and Repaired those of them that are gone.
	Misplaced int64   `json:"misplaced"`
	Repaired  int64   `json:"repaired"`
	Strays    []Stray `json:"strays,omitempty"`

	problems, warnings []string
}

// Stray is a key that is still on the wrong shard.
type Stray struct {
	// Key is quoted, as in Go.
	Key   string `json:"key"`
	DB    int    `json:"db"`
	Owner string `json:"owner"`
}

type auditor struct {
	Options
	cfg      *config.Config
	sites    placement.Sites
	record   *placement.Record
	rings    []*ring.Ring // the placement in force, then any that a reshard excuses
	repairer *reshard.Repairer
	report   Report
}

// Run audits the shards of a fleet that is not serving. Embedded shards belong
// to their proxy and are left out.
func Run(ctx context.Context, fleet *backend.Fleet, cfg *config.Config, options Options) (Report, error) {
	remote := slices.DeleteFunc(slices.Clone(fleet.Shards()), func(shard *backend.Shard) bool { return shard.Endpoint().Embedded })
	a := &auditor{Options: options, cfg: cfg, report: Report{Problems: []string{}, Warnings: []string{}, Shards: make([]Shard, len(remote))}}
	if embedded := len(fleet.Shards()) - len(remote); embedded > 0 {
		a.warn("%d embedded shards were not checked; their proxy checks them when it starts", embedded)
	}
	if err := cfg.ValidateExclusiveOwnership(); err != nil && a.Repair {
		return a.report, fmt.Errorf("nothing was repaired: %w", err)
	}
	a.sites = connectToShards(ctx, cfg, remote)
	defer a.sites.Close()
	if err := a.choosePlacement(); err != nil {
		return a.report, err
	}
	a.each(a.inspect)
	servers, err := reshard.FindServers(a.sites)
	if problem := cmp.Or(err, servers.Twins()); problem != nil {
		a.report.Problems = append(a.report.Problems, problem.Error())
	}
	a.checkShardList(ctx)
	if a.Repair {
		if err := a.prepareRepair(); err != nil {
			return a.report, err
		}
		defer a.repairer.Close()
	}
	if len(a.rings) > 0 {
		a.begin()
		a.each(func(site placement.Site, shard *Shard) error { return a.checkKeys(ctx, site, shard) })
	}
	for _, shard := range a.report.Shards {
		a.report.Problems, a.report.Warnings = append(a.report.Problems, shard.problems...), append(a.report.Warnings, shard.warnings...)
	}
	a.report.OK = len(a.report.Problems) == 0
	return a.report, nil
}

// connectToShards reads no record from the nodes of a Cluster, which redirect its key.
func connectToShards(ctx context.Context, cfg *config.Config, shards []*backend.Shard) placement.Sites {
	if len(cfg.Cluster) == 0 {
		return placement.Visit(ctx, shards, nil)
	}
	sites := make(placement.Sites, len(shards))
	_ = parallel.Each(shards, func(i int, shard *backend.Shard) error {
		sites[i].Shard = shard
		sites[i].Conn, sites[i].Err = inventory.Dial(ctx, shard, backend.DialOptions{})
		return nil
	})
	return sites
}

func (a *auditor) warn(format string, args ...any) {
	a.report.Warnings = append(a.report.Warnings, fmt.Sprintf(format, args...))
}

func (s *Shard) fail(err error) {
	s.problems = slices.Compact(append(s.problems, placement.Blame(s.Name, err).Error()))
}

func (s *Shard) warn(text string) {
	s.warnings = append(s.warnings, fmt.Sprintf("shard %q: %s", s.Name, text))
}

func (a *auditor) each(check func(placement.Site, *Shard) error) {
	_ = parallel.Each(a.sites, func(i int, site placement.Site) error {
		if err := check(site, &a.report.Shards[i]); err != nil {
			a.report.Shards[i].fail(err)
		}
		return nil
	})
}

func (a *auditor) choosePlacement() error {
	if len(a.cfg.Cluster) > 0 {
		a.report.Placement = "the Redis Cluster's own"
		return nil
	}
	configured, err := ring.New(a.cfg.RingSpec())
	if err != nil {
		return err
	}
	a.report.Placement = configured.Spec().String()
	if pools := a.cfg.Placement.SharedWith; len(pools) > 0 {
		a.warn("no key was checked: the shards also hold the keys of the pools %q, and a key does not show its pool", pools)
		return nil
	}
	a.rings = []*ring.Ring{configured}
	if !a.cfg.Placement.Record {
		return nil
	}
	if a.record, err = a.sites.ReadNewest(); err != nil {
		a.report.Problems = append(a.report.Problems, err.Error())
	}
	if a.record == nil {
		return nil
	}
	a.rings, a.report.Placement, a.report.Recorded = nil, a.record.Current.String(), true
	for _, spec := range []*ring.Spec{&a.record.Current, a.record.Other} {
		if spec != nil {
			built, err := ring.New(*spec)
			if err != nil {
				return err
			}
			a.rings = append(a.rings, built)
		}
	}
	positions := a.cfg.RingSpec().Positions()
	for _, name := range a.record.Current.Names() {
		if _, listed := positions[name]; !listed {
			a.report.Problems = append(a.report.Problems, fmt.Sprintf("shard %q: the placement record gives it keys, but the config lacks it; list it, with weight 0 if it is to be emptied", name))
		}
	}
	if a.record.Phase != placement.Stable {
		a.warn("a reshard is in its %s phase", a.record.Phase)
	} else if err := ring.ValidatePositions(a.record.Current, configured.Spec().Compact()); err != nil {
		a.report.Problems = append(a.report.Problems, err.Error())
	} else if change := placement.Difference(a.record.Current, placement.Target(configured, a.rings[0])); change != "" {
		a.warn("the config's placement is not in force; `ringside reshard` would %s", change)
	}
	return nil
}

func (a *auditor) inspect(site placement.Site, shard *Shard) error {
	*shard = Shard{Name: site.Shard.Name, URL: site.Shard.Endpoint().String(), Reached: site.Conn != nil}
	if !shard.Reached {
		return site.Err
	}
	if info, err := inventory.ReadInfo(site.Conn, "server"); err == nil {
		shard.Version = strings.Trim(strconv.Quote(cmp.Or(info["valkey_version"], info["redis_version"])), `"`)
		if a.cfg.Placement.Record && cmp.Or(info["redis_mode"], info["server_mode"]) == "cluster" {
			return placement.ErrClusterNode
		}
	}
	databases, err := inventory.Databases(site.Conn, a.cfg.AllDatabases())
	for _, database := range databases {
		shard.Keys += database.Keys
	}
	if site.Record != nil {
		shard.Keys--
	}
	if err == nil && a.Repair {
		err = site.CheckNoForeignDatabase(a.cfg.AllDatabases(), site.Header.Deployment)
	}
	if err != nil || !a.cfg.Placement.Record {
		return err
	}
	switch {
	case errors.Is(site.Err, placement.ErrUnreadable):
		shard.fail(site.Err)
	case site.Forbidden():
		shard.warn("its user may not read " + placement.RecordKey + ", so a wrong URL or placement can go unnoticed; allow the keys " + placement.Prefix + "*")
	case a.record == nil:
	case site.Mismatch(a.record, shard.Name) != nil:
		shard.fail(site.Mismatch(a.record, shard.Name))
	case shard.Keys > 0 && site.CheckUnrecordedKeys(a.record, shard.Name, "") != nil:
		shard.fail(site.CheckUnrecordedKeys(a.record, shard.Name, ""))
	case site.Record == nil && a.record.Current.Position(shard.Name) >= 0:
		shard.warn("it has lost its placement record; a running proxy restores that")
	}
	missing, err := reshard.MissingPermissions(site.Conn)
	if len(missing) > 0 {
		shard.warn("resharding needs " + strings.Join(missing, ", ") + ", which it does not allow")
	}
	return err
}

func (a *auditor) prepareRepair() (err error) {
	problems := a.report.Problems
	for _, shard := range a.report.Shards {
		problems = slices.Concat(problems, shard.problems)
	}
	switch {
	case len(a.rings) == 0 || a.cfg.HasEmbedded():
		return errors.New("--repair works only where every shard is a plain Redis server")
	case len(problems) > 0:
		return fmt.Errorf("nothing was repaired, because of this: %s", problems[0])
	}
	a.repairer, err = reshard.NewRepairer(a.sites, a.DeleteShadowed)
	return err
}

func (a *auditor) begin() {
	var total int64
	for _, shard := range a.report.Shards {
		if a.Sample > 0 {
			shard.Keys = min(shard.Keys, int64(a.Sample))
		}
		total += shard.Keys
	}
	if a.Begin != nil {
		a.Begin(total)
	}
}

func (a *auditor) checkKeys(ctx context.Context, site placement.Site, shard *Shard) error {
	if !shard.Reached {
		return nil
	}
	err := inventory.Walk(ctx, site.Shard, a.cfg.AllDatabases(), a.Sample, func(batch inventory.Batch) error {
		for _, key := range batch.Keys {
			if !slices.ContainsFunc(a.rings, func(r *ring.Ring) bool { return r.Name(r.Locate(batch.DB, key)) == shard.Name }) {
				if err := a.foundStray(ctx, batch, key, shard); err != nil {
					return err
				}
			}
		}
		if shard.Checked += int64(len(batch.Keys)); a.Advance != nil {
			a.Advance(int64(len(batch.Keys)))
		}
		return nil
	})
	switch left := shard.Misplaced - shard.Repaired; {
	case err != nil || left == 0:
		return err
	case a.Repair:
		return fmt.Errorf("%d strays remain, because their owners have values of their own; --delete-shadowed deletes them", left)
	case a.record == nil:
		return fmt.Errorf("%d of %d checked keys belong on other shards; `ringside detect` finds the placement that wrote them, and --repair moves them", left, shard.Checked)
	default:
		return fmt.Errorf("%d of %d checked keys belong on other shards; --repair moves them, which brings back any that clients have deleted from their owners", left, shard.Checked)
	}
}

func (a *auditor) foundStray(ctx context.Context, batch inventory.Batch, key []byte, shard *Shard) error {
	shard.Misplaced++
	owner := a.rings[0].Name(a.rings[0].Locate(batch.DB, key))
	if a.Repair && owner != "" {
		moved, err := a.repairer.BringHome(ctx, batch, key, shard.Name, owner)
		if err != nil {
			return fmt.Errorf("moving %s: %w", inventory.Quote(key), err)
		} else if moved || a.DeleteShadowed {
			shard.Repaired++
			return nil
		}
	}
	if len(shard.Strays) < examples {
		shard.Strays = append(shard.Strays, Stray{inventory.Quote(key), batch.DB, owner})
	}
	return nil
}
