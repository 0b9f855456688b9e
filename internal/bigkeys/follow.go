package bigkeys

import (
	"context"
	"time"

	"github.com/ringside-proxy/ringside/backend"
)

const updateInterval = 250 * time.Millisecond

// Update is news of a scan. Expected is an estimate. The last Update, and only that, has the Report.
type Update struct {
	Scanned  int64   `json:"scanned"`
	Expected int64   `json:"expected"`
	Report   *Report `json:"report,omitempty"`
}

// Find scans the shards, with options that have passed Check, and calls visit a few times a second until it is done.
// If ctx ends first, the report has what was found so far, and errors that say so.
func Find(ctx context.Context, shards []*backend.Shard, allDatabases bool, options Options, visit func(Update)) {
	s := &scan{Options: options, largest: map[string][]Key{}, totals: map[string]Total{}}
	done := make(chan Report)
	go func() { done <- s.run(ctx, shards, allDatabases) }()
	for update := (Update{}); update.Report == nil; visit(update) {
		select {
		case report := <-done:
			update.Report = &report
		case <-time.After(updateInterval):
		}
		update.Scanned = s.scanned.Load()
		update.Expected = max(update.Scanned, s.expected.Load())
	}
}
