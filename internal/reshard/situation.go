package reshard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/placement"
)

// lookPause is the time between two looks at shards whose records are changing.
const lookPause = 100 * time.Millisecond

// situation is the shards and their records at one moment.
type situation struct {
	cfg      *config.Config
	sites    placement.Sites
	readings placement.Readings
	record   *placement.Record
	servers  Servers // of the reshard's members, once there is a plan
}

// isFinished reports whether the last reshard has ended on every shard.
func (s *situation) isFinished() bool {
	return s.record.Phase == placement.Stable && len(s.readings.GetShardsWithResidualKeys(s.record)) == 0
}

// needsRescue reports whether a reshard has not ended on every shard, and no mover is at work on it.
func (s *situation) needsRescue() bool {
	if s.record.Phase != placement.Stable {
		return s.readings.Abandoned(s.record)
	}
	return !s.isFinished()
}

// look connects to the config's shards, except those given up. The caller closes the sites.
//
// A stable record reaches the shards one by one, and steps planned from readings
// taken meanwhile would fail. So it waits for that, until whoever was writing the
// record must be dead.
func look(ctx context.Context, fleet *backend.Fleet, cfg *config.Config, lost []string) (*situation, error) {
	for deadline := time.Now().Add(lease); ; {
		s, err := lookOnce(ctx, fleet, cfg, lost)
		if err != nil || !s.readings.Spreading(s.record) || time.Now().After(deadline) {
			return s, err
		}
		s.sites.Close()
		if err := sleep(ctx, lookPause); err != nil {
			return nil, err
		}
	}
}

func lookOnce(ctx context.Context, fleet *backend.Fleet, cfg *config.Config, lost []string) (*situation, error) {
	if !cfg.Placement.Record {
		return nil, errors.New("resharding needs the placement record, which `placement.record: false` and `cluster` do without")
	}
	shards := slices.DeleteFunc(slices.Clone(fleet.Shards()), func(shard *backend.Shard) bool { return slices.Contains(lost, shard.Name) })
	s := &situation{cfg: cfg, sites: placement.Visit(ctx, shards, nil)}
	var err error
	s.record, err = s.sites.ReadNewest()
	s.readings = s.sites.Readings()
	if s.record != nil {
		return s, nil
	}
	s.sites.Close()
	for _, site := range s.sites {
		err = cmp.Or(err, placement.Blame(site.Shard.Name, site.Err))
	}
	return nil, cmp.Or(err, errors.New("the shards have no placement record, so where the keys are is unknown; run a proxy once with the config that placed them"))
}
