package placement

import (
	"context"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/ring"
)

// jobRunner does the I/O of one Job.
type jobRunner struct {
	cfg        *config.Config
	configured *ring.Ring
	shards     []*backend.Shard
	// held has the job's record.
	held *holding
}

func (j jobRunner) runJob(ctx context.Context, job Job) JobResult {
	switch job.Kind {
	case CreateJob:
		sites := Visit(ctx, j.shards, nil)
		defer sites.Close()
		return createFirstRecord(j.cfg, j.configured, sites)
	case RecreateJob:
		return j.recreateRecord(ctx, job)
	case RepairJob:
		return j.repairShards(ctx, job)
	case RegisterJob:
		return j.registerEndpoints(ctx)
	case InspectJob:
		return j.inspectKeys(ctx)
	case NoJob:
	}
	return JobResult{}
}

// getLiveMembers returns the record's members that are in the config and not down.
func (j jobRunner) getLiveMembers() []*backend.Shard {
	return slices.DeleteFunc(slices.Clone(j.shards), func(shard *backend.Shard) bool {
		return shard.Down() || !j.held.record.isMember(shard.Name)
	})
}

func (j jobRunner) registerEndpoints(ctx context.Context) JobResult {
	record := j.held.record
	sites := Visit(ctx, j.getLiveMembers(), record)
	defer sites.Close()
	next, holders := sites.Readings().PlanRegistration(record)
	if next == nil || sites.ReplaceRecord(holders, next) != nil {
		return JobResult{}
	}
	return JobResult{Record: next}
}

// inspectKeys checks the keys of the shards that answer promptly.
func (j jobRunner) inspectKeys(ctx context.Context) JobResult {
	sites := make(Sites, len(j.shards))
	defer sites.Close()
	_ = parallel.Each(j.shards, func(i int, shard *backend.Shard) error {
		sites[i] = dialPromptly(ctx, shard)
		return nil
	})
	warnings, err := validateStoredKeys(j.cfg, sites, j.configured)
	return JobResult{IsUnrecorded: err == nil, Refusal: err, Warnings: warnings}
}

// dialPromptly waits at most slowShardTimeout, also for a shard that accepts connections and never answers.
func dialPromptly(ctx context.Context, shard *backend.Shard) Site {
	result := make(chan Site, 1)
	go func() {
		site := Site{Shard: shard}
		site.Conn, site.Err = shard.Dial(ctx, backend.DialOptions{})
		result <- site
	}()
	select {
	case site := <-result:
		return site
	case <-time.After(slowShardTimeout):
		go func() { closeConn((<-result).Conn) }()
		return Site{Shard: shard, Err: errNotRead}
	}
}
