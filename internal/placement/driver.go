package placement

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/ring"
)

// driver is the state of a Keeper's goroutine. It feeds events to the Reconciler, and does the I/O that this asks for.
type driver struct {
	keeper     *Keeper
	reconciler Reconciler
	// keepsRecord is `placement.record` at the start.
	keepsRecord bool
	applied     *settings
	readers     map[string]*shardReader
	readResults chan readResult
	jobResults  chan JobResult

	// held is the followed record with its rings. unrecorded is the ring in force while there is none.
	held       *holding
	unrecorded *ring.Ring
	pending    pendingChange
	hints      *subscription
}

// shardReader reads the record of one shard of the config.
type shardReader struct {
	shard *backend.Shard
	// needsRead asks for the record to be read. Any goroutine may set it.
	needsRead atomic.Bool
	// conn is kept between reads. The read in flight owns it.
	conn *backend.Conn
	// runsScripts is nil until it is known.
	runsScripts *bool
	// wasExempt keeps the warning about an exempt shard from being repeated.
	wasExempt bool
}

// readResult is the result of one read, with what the reader keeps for the next.
type readResult struct {
	reader      *shardReader
	reading     Reading
	conn        *backend.Conn
	runsScripts *bool
}

func (d *driver) run() {
	defer close(d.keeper.done)
	timer := time.NewTimer(0)
	for {
		select {
		case <-d.keeper.ctx.Done():
			for _, reader := range d.readers {
				closeConn(reader.conn)
			}
			return
		case result := <-d.readResults:
			d.finishRead(result)
			d.drainReadResults()
		case result := <-d.jobResults:
			d.finishJob(result)
		case <-d.keeper.wake:
		case <-timer.C:
		}
		timer.Reset(d.step())
	}
}

func (d *driver) drainReadResults() {
	for {
		select {
		case result := <-d.readResults:
			d.finishRead(result)
		default:
			return
		}
	}
}

// step returns the delay until the next.
func (d *driver) step() time.Duration {
	if latest := d.keeper.settings.Load(); latest != d.applied {
		d.applySettings(latest)
	}
	for name, reader := range d.readers {
		if reader.needsRead.Swap(false) {
			d.reconciler.RequestRead(name)
		}
	}
	d.reconciler.SetSubscribed(d.keeper.subscribed.Load())
	actions := d.reconciler.Step(time.Now())
	d.publish()
	for _, name := range actions.Reads {
		d.startRead(d.readers[name])
	}
	if actions.Job.Kind != NoJob {
		d.startJob(actions.Job)
	}
	if actions.NeedsRescue {
		signal(d.keeper.abandoned)
	}
	d.listen()
	return actions.Delay
}

// applySettings takes up a config's shards, and keeps the readers of those unchanged.
func (d *driver) applySettings(cfg *settings) {
	previous := d.readers
	d.applied = cfg
	d.readers = map[string]*shardReader{}
	owners := newNameSet(cfg.ring.Spec().Names())
	var shards []ShardConfig
	for _, shard := range d.keeper.fleet.Shards() {
		reader := previous[shard.Name]
		isNew := reader == nil || reader.shard != shard
		if isNew {
			reader = &shardReader{shard: shard}
		} else {
			delete(previous, shard.Name)
		}
		d.readers[shard.Name] = reader
		shards = append(shards, ShardConfig{Name: shard.Name, Endpoint: digestEndpoint(shard.Endpoint()), IsOwner: owners[shard.Name], IsNew: isNew})
	}
	for _, reader := range previous {
		closeConn(reader.conn)
	}
	d.reconciler.Configure(Mode{Record: d.keepsRecord, Guard: cfg.Placement.Guard}, shards)
}

func (d *driver) startRead(reader *shardReader) {
	ctx := d.keeper.ctx
	_, known, _ := d.reconciler.GetStage()
	result := readResult{reader: reader, conn: reader.conn, runsScripts: reader.runsScripts}
	reader.conn = nil
	go func() {
		result.readShard(ctx, known)
		select {
		case d.readResults <- result:
		case <-ctx.Done():
			closeConn(result.conn)
		}
	}()
}

// readShard fetches the shard's record, on the kept connection if that still works.
func (r *readResult) readShard(ctx context.Context, known *Record) {
	shard := r.reader.shard
	if r.conn != nil {
		r.reading = readSite(shard, r.conn, known)
		if r.reading.Answered() {
			return
		}
		r.conn.Close()
	}
	site := visitShard(ctx, shard, known, namePrefix+"keeper")
	r.conn = site.Conn
	r.reading = site.Reading
	if r.conn != nil && r.runsScripts == nil {
		r.runsScripts = probeScripting(r.conn)
	}
}

func (d *driver) finishRead(result readResult) {
	reader := result.reader
	if d.readers[reader.shard.Name] != reader {
		closeConn(result.conn)
		return
	}
	if len(d.readers) > keptConnections {
		closeConn(result.conn)
	} else {
		reader.conn = result.conn
	}
	reader.runsScripts = result.runsScripts
	d.reconciler.FinishRead(reader.shard.Name, result.reading, time.Now())
}

func (d *driver) startJob(job Job) {
	ctx := d.keeper.ctx
	runner := jobRunner{cfg: d.applied.Config, configured: d.applied.ring, shards: d.keeper.fleet.Shards(), held: d.held}
	go func() {
		select {
		case d.jobResults <- runner.runJob(ctx, job):
		case <-ctx.Done():
		}
	}()
}

func (d *driver) finishJob(result JobResult) {
	if d.keeper.ctx.Err() != nil {
		return
	}
	for _, warning := range result.Warnings {
		d.keeper.logger.Warn(warning)
	}
	d.reconciler.FinishJob(result, time.Now(), rand.Float64())
}

func closeConn(conn *backend.Conn) {
	if conn != nil {
		conn.Close()
	}
}
