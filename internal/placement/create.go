package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/ring"
)

// creationLease is how long other proxies wait for a record that its creator may still withdraw.
const creationLease = 4 * time.Second

// CreateFirstRecord does for a tool what a proxy does at its first start. The sites are those of the whole config.
func CreateFirstRecord(cfg *config.Config, sites Sites) error {
	result := createFirstRecord(cfg, newSettings(cfg).ring, sites)
	if result.Record == nil && result.Refusal == nil {
		return errors.New("the placement record was not written, because a shard has refused it or another was written first; `ringside check` shows which")
	}
	return result.Refusal
}

// createFirstRecord checks the keys on the sites, and writes a first record.
func createFirstRecord(cfg *config.Config, configured *ring.Ring, sites Sites) JobResult {
	record := sites.Readings().NewFirstRecord(NewID(), configured.Spec())
	if record == nil {
		return JobResult{}
	}
	var warnings []string
	if cfg.Placement.Guard {
		var err error
		warnings, err = validateStoredKeys(cfg, sites, configured)
		if err != nil {
			return JobResult{Refusal: err}
		}
	}
	result := writeEverywhere(record, sites, creationLease)
	result.Warnings = warnings
	result.IsUnrecorded = len(result.Exempt) == len(record.Current.Shards)
	return result
}

// recreateRecord writes the followed record to its members, provided that the stored keys confirm it. It samples
// every shard of the config: after a reshard that this proxy has missed, only the new shards have keys that do not fit.
func (j jobRunner) recreateRecord(ctx context.Context, job Job) JobResult {
	record := j.held.record
	sites := Visit(ctx, j.shards, record)
	defer sites.Close()
	readings := sites.Readings()
	if !readings.AreAllLost(record) {
		return JobResult{}
	}
	if err := readings.CheckAllAnswered(); err != nil {
		return JobResult{Refusal: err}
	}
	if j.cfg.Placement.Guard {
		sample, err := auditRecordedKeys(sites, j.cfg.AllDatabases(), j.held.rings()...)
		if err != nil {
			return JobResult{}
		}
		// Empty shards prove nothing for the old placement, so the config's wins.
		isPending := Difference(record.Current, Target(j.configured, j.held.current)) != ""
		mayBeRestored := slices.ContainsFunc(record.Members(), func(name string) bool {
			return readings[name].CheckUnrecordedKeys(record, name, job.LastServers[name]) != nil
		})
		if sample.failed() || sample.sampled == 0 && isPending || sample.sampled > 0 && mayBeRestored {
			return JobResult{IsObsolete: true}
		}
	}
	return writeEverywhere(record, sites, 0)
}

// writeEverywhere writes a record to its members, which have none. If a rival gets to any of them first it withdraws
// its own, so that two proxies with different lists of shards cannot each serve a part. It writes one at a time, by
// name: rivals then meet at the first shard that they share, so one of them wins. Until it is done, the lease keeps
// other proxies from following the record.
func writeEverywhere(record *Record, sites Sites, lease time.Duration) JobResult {
	sites = sites.Only(record.Members())
	slices.SortFunc(sites, func(a, b Site) int { return strings.Compare(a.Shard.Name, b.Shard.Name) })
	var result JobResult
	var written Sites
	for _, site := range sites {
		err := site.Err
		if err == nil {
			err = Swap(site.Conn, Header{}, record.Encode(site.Shard.Name), lease)
		}
		if lease != 0 && site.Err == nil && cannotRunScript(site.Conn, err) {
			err = swapWithoutScript(site.Conn, Header{}, record.Encode(site.Shard.Name))
		}
		switch {
		case err == nil:
			written = append(written, site)
		case isUnwritable(err):
			result.Exempt = append(result.Exempt, site.Shard.Name)
		default:
			return withdrawRecord(record, written, site, err)
		}
	}
	if lease != 0 {
		_ = parallel.Each(written, func(_ int, site Site) error {
			_, err := site.Conn.Do("DEL", LeaseKey) // it also expires
			return err
		})
	}
	if len(written) > 0 {
		result.Record = record
	}
	return result
}

// withdrawRecord deletes a record from the sites where it was written, because the write to failed has returned cause.
func withdrawRecord(record *Record, written Sites, failed Site, cause error) JobResult {
	var result JobResult
	var stored Header
	if errors.Is(cause, ErrChanged) {
		stored, _ = ReadHeader(failed.Conn) // only to explain
	} else if errors.Is(cause, ErrUnreadable) || errors.Is(cause, ErrClusterNode) || backend.IsReply(cause) {
		result.Refusal = fmt.Errorf("the placement record cannot be written: %w", Blame(failed.Shard.Name, cause))
	}
	for _, site := range written {
		header := record.Header(site.Shard.Name)
		if stored == header {
			result.Refusal = TwinsError(site.Shard.Name, failed.Shard.Name)
		}
		_ = Swap(site.Conn, header, "", 0) // what remains is reported as a rival's
	}
	return result
}

// isUnwritable reports whether a shard refuses the record but could serve keys.
func isUnwritable(err error) bool {
	return backend.IsRefusal(err) || err != nil && (strings.HasPrefix(err.Error(), "OOM") || strings.HasPrefix(err.Error(), "MISCONF"))
}
