package placement

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/parallel"
)

// witnessBatchSize is how many other shards a repair reads at once, so that a restart in
// a large fleet does not make every proxy call every shard.
const witnessBatchSize = 8

// repairShards copies a decided record to the job's shards, if they are still behind.
//
// Its connections take the record's name before any witness is read. If the
// proxy then stalls while a reshard runs, the fence closes them, and a record
// that is no longer true cannot be written.
func (j jobRunner) repairShards(ctx context.Context, job Job) JobResult {
	record := j.held.record
	var behind, witnesses []*backend.Shard
	for _, shard := range j.getLiveMembers() {
		if slices.Contains(job.Shards, shard.Name) {
			behind = append(behind, shard)
		} else {
			witnesses = append(witnesses, shard)
		}
	}
	targets := make(Sites, len(behind))
	defer targets.Close()
	_ = parallel.Each(behind, func(i int, shard *backend.Shard) error {
		targets[i] = visitShard(ctx, shard, record, record.Header(shard.Name).ClientName("").String())
		return nil
	})
	readings := targets.Readings()
	rand.Shuffle(len(witnesses), func(a, b int) { witnesses[a], witnesses[b] = witnesses[b], witnesses[a] })
	for batch := range slices.Chunk(witnesses, witnessBatchSize) {
		if readWitnesses(ctx, batch, record, readings) {
			break
		}
	}
	if !readings.IsLatest(record) {
		return JobResult{HasNoWitness: true}
	}
	confirmed := targets.Only(readings.Behind(record))
	errs := make([]error, len(confirmed))
	_ = parallel.Each(confirmed, func(i int, site Site) error {
		errs[i] = j.restoreRecord(site, job.LastServers[site.Shard.Name])
		return nil
	})
	result := JobResult{ShardRefusals: map[string]error{}}
	for i, site := range confirmed {
		name, err := site.Shard.Name, errs[i]
		_, isAdoptable := errors.AsType[AdoptableError](err)
		switch {
		case isAdoptable || errors.Is(err, ErrClusterNode):
			result.ShardRefusals[name] = err
		case isUnwritable(err):
			result.Exempt = append(result.Exempt, name)
		case err == nil && site.Header.Missing():
			result.Warnings = append(result.Warnings, fmt.Sprintf("shard %q had no placement record, as after a restart without persistence, an eviction or a direct flush; it has one again", name))
		}
	}
	return result
}

// readWitnesses adds the shards' readings to readings until one holds the record or a later one, and reports whether
// one did. It does not wait for the rest, of which one may be frozen.
func readWitnesses(ctx context.Context, shards []*backend.Shard, record *Record, readings Readings) bool {
	results := make(chan Site, len(shards))
	for _, shard := range shards {
		go func() {
			site := visitShard(ctx, shard, record, toolName)
			closeConn(site.Conn)
			results <- site
		}()
	}
	for range shards {
		site := <-results
		readings[site.Shard.Name] = site.Reading
		if site.Header.Deployment == record.Deployment && !site.isOlderThan(record) {
			return true
		}
	}
	return false
}

// restoreRecord writes the record to one shard, unless that has lost its own and its keys are in doubt.
func (j jobRunner) restoreRecord(site Site, lastServer string) error {
	if j.cfg.Placement.Guard && site.Header.Missing() {
		if err := j.auditUnrecordedShard(site, lastServer); err != nil {
			return err
		}
	}
	return Swap(site.Conn, site.Header, j.held.record.Encode(site.Shard.Name), 0)
}

func (j jobRunner) auditUnrecordedShard(site Site, lastServer string) error {
	name := site.Shard.Name
	sample, err := auditRecordedKeys(Sites{site}, false, j.held.rings()...)
	if err != nil {
		return err
	}
	// Another proxy may have restored the record, and written the keys, since the shard was read.
	header, err := ReadHeader(site.Conn)
	switch {
	case err != nil || !header.Missing():
		return err
	case sample.failed():
		return AdoptableError{name, "it has no placement record, and " + sample.String(), "correct its URL"}
	case sample.sampled > 0:
		return site.CheckUnrecordedKeys(j.held.record, name, lastServer)
	}
	return nil
}
