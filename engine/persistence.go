package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/engine/aof"
	"github.com/ringside-proxy/ringside/engine/disk"
	"github.com/ringside-proxy/ringside/engine/rdb"
)

const snapshotName = "dump.rdb"

// persistence is the state of the engine's files.
//
// While a log is on disk it is the truth, and dump.rdb is only a backup. So a log is removed only after a snapshot
// has taken its place, and started only together with a base that holds everything before it.
type persistence struct {
	log       *aof.Log // nil without a directory; otherwise there even if nothing is logged
	fs        disk.FS
	lock      io.Closer
	committer Committer

	appended       int64
	clientEnd      atomic.Int64 // where the last write that a client made ends in the log
	broken         atomic.Bool  // the log takes no writes
	logOnDisk      bool
	reportedBroken bool
	syncing        bool
	syncedEnd      int64
	synced         time.Time

	saveFailed, rewriteFailed  bool
	saved                      time.Time
	savedChanges               int64
	saves, rewrites            int64
	saveAtClose, noSaveAtClose bool
}

// openFiles loads the data. If it fails it has changed nothing.
func (e *Engine) openFiles() (err error) {
	p, dir := &e.persistence, e.config.dir
	p.saved, p.committer.persistence = e.started, p
	if dir == "" {
		return nil
	}
	if p.fs = e.options.FS; p.fs == nil {
		p.fs = disk.OS{}
	}
	if err = p.fs.MkdirAll(dir); err != nil {
		return err
	}
	if p.lock, err = p.fs.Lock(dir); err != nil {
		return err
	}
	fromSnapshot, err := e.loadFiles(p.fs, dir)
	if err != nil {
		err = fmt.Errorf("%w; no file was changed: restore a backup, or see docs/persistence.md for repairs", err)
	} else {
		err = e.startFiles(fromSnapshot)
	}
	if err != nil {
		return errors.Join(err, p.lock.Close())
	}
	e.stats.reset()
	p.savedChanges = e.changes
	return nil
}

func (e *Engine) loadFiles(files disk.FS, directory string) (fromSnapshot bool, err error) {
	p, replayer := &e.persistence, e.newSession(fromLog)
	p.log, err = aof.Recover(aof.Options{FS: files, Dir: directory, Logger: e.logger}, aof.Loader{
		Snapshot: func(r *rdb.Reader) error { return e.loadSnapshot(r, 0) }, // a later command may save an expired key
		Command: func(args [][]byte) error {
			defer e.finishUnit()
			return replayer.replay(args)
		},
	})
	if err != nil {
		return false, err
	}
	size, _ := p.log.Size()
	p.logOnDisk = size > 0
	path := filepath.Join(directory, snapshotName)
	file, err := files.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	reader := rdb.NewReader(file)
	if !p.logOnDisk {
		err = e.loadSnapshot(reader, time.Now().UnixMilli())
	} else if first, _ := reader.Next(); first == nil || string(first.Key) != writerField {
		// Someone has put it there, and may think that it will be loaded.
		if e.config.appendOnly {
			e.logger.Warn("the append-only log was loaded and this snapshot was not; remove the log to load it", "file", path)
		} else {
			err = errors.New("there is an append-only log too, and it is unknown which is newer; move one of them away")
		}
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", path, err)
	}
	return !p.logOnDisk, nil
}

func (e *Engine) loadSnapshot(r *rdb.Reader, expiredBefore int64) error {
	data := e.newDataset()
	data.expiredBefore = expiredBefore
	if err := data.read(r); err != nil {
		return err
	}
	return e.install(data)
}

// startFiles brings the files in line with the settings, before any command runs.
func (e *Engine) startFiles(fromSnapshot bool) (err error) {
	p := &e.persistence
	p.log.SetPolicy(e.config.fsync)
	if e.config.appendOnly && !fromSnapshot {
		if e.toLog.enabled, err = p.log.Resume(); err != nil || e.toLog.enabled {
			p.logOnDisk = true
			return err
		}
	}
	var work func() error
	if e.config.appendOnly {
		work = e.rewriteLog
	} else if p.logOnDisk {
		work = e.beginSave()
	} else {
		return nil
	}
	e.mu.Unlock()
	defer e.mu.Lock()
	return work()
}

// closeFiles runs without the lock, when all else has stopped.
func (e *Engine) closeFiles() (err error) {
	p := &e.persistence
	if p.log == nil {
		return nil
	}
	// After a script was cut short, memory holds part of its writes, and no file may be made from it.
	whole := !e.scripting.abandoned && !p.noSaveAtClose
	if invalid, _ := p.log.Err(); whole && e.config.appendOnly && (invalid || !e.toLog.enabled) {
		err = e.rewriteLog()
	}
	if whole && (p.saveAtClose || len(e.config.saveRules) > 0 || p.logOnDisk && !e.config.appendOnly) {
		e.mu.Lock()
		save := e.beginSave()
		e.mu.Unlock()
		err = errors.Join(err, save())
	}
	return errors.Join(err, p.log.Stop(), p.lock.Close())
}

func (p *persistence) append(unit []byte, byClient bool) {
	if p.appended = p.log.Append(unit); byClient {
		p.clientEnd.Store(p.appended)
	}
}

// flush hands the log's buffer to the operating system. It does not need the engine's lock.
func (p *persistence) flush() error {
	if p.log == nil {
		return nil
	}
	err := p.log.Flush()
	if broken := err != nil; broken != p.broken.Load() {
		p.broken.Store(broken)
	}
	return err
}

// diskRefusal returns the reply to a write while the files cannot take it, and otherwise nil.
func (e *Engine) diskRefusal() error {
	p := &e.persistence
	if p.broken.Load() {
		if _, err := p.log.Err(); err != nil {
			return failuref("MISCONF Errors writing to the AOF file: %v", err)
		}
	}
	if p.saveFailed && e.config.stopOnSaveFail && len(e.config.saveRules) > 0 {
		return failure("MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk. " +
			"Writes are refused until a snapshot succeeds (see stop-writes-on-bgsave-error); the log has the cause.")
	}
	return nil
}

// Committer makes writes durable for one event loop, or for whoever else holds replies back until they are.
type Committer struct {
	persistence *persistence
	reported    atomic.Int64 // the end of the writes that it has reported as not logged
}

// NewCommitter returns a Committer of its own for one of several callers.
func (e *Engine) NewCommitter() *Committer { return &Committer{persistence: &e.persistence} }

// Commit hands every write so far to the operating system, and under "appendfsync always" syncs it. No reply may be
// sent to a client before that. With nothing to write it costs a few nanoseconds.
//
// If it fails, the replies held back must be dropped. It reports each write's failure once, so that replies to reads
// go out again afterwards, while further writes are refused.
func (c *Committer) Commit() error {
	p := c.persistence
	err := p.flush()
	if err == nil {
		return nil
	}
	if end := p.clientEnd.Load(); c.reported.Swap(end) == end || end <= p.log.Safe() {
		return nil
	}
	return fmt.Errorf("cannot write the append-only log: %w", err)
}

// Commit is Committer.Commit for an engine that has one such caller.
func (e *Engine) Commit() error { return e.persistence.committer.Commit() }

const (
	// syncInterval leaves room for the maintenance interval within one second.
	syncInterval = time.Second - maintenanceInterval
	// maxUnlogged bounds what is held for a broken log: a replica cannot refuse its primary's writes.
	maxUnlogged = 256 << 20
)

func (e *Engine) maintainFiles(now time.Time) {
	p, c := &e.persistence, &e.config
	if p.log == nil {
		return
	}
	if e.toLog.enabled && !p.syncing && now.Sub(p.synced) >= syncInterval {
		p.syncing, p.synced, p.syncedEnd = true, now, p.appended
		e.background.Go(e.syncLog)
	}
	invalid, err := p.log.Err()
	if err != nil && e.toLog.enabled && e.jobs.running != rewriting && p.appended-p.log.Safe() > maxUnlogged {
		p.log.Invalidate(err)
		e.toLog.enabled = false
	}
	if now.Before(e.jobs.retryAt) || e.jobs.running != noJob {
		return
	}
	size, base := p.log.Size()
	grown := c.rewritePercent > 0 && size >= c.rewriteMinSize && (size-base)/int64(c.rewritePercent) >= base/100
	if c.appendOnly && (grown || invalid || !e.toLog.enabled) {
		e.jobs.wanted |= rewriting
	}
	due := func(rule saveRule) bool {
		return e.changes-p.savedChanges >= max(rule.changes, 1) && int64(now.Sub(p.saved).Seconds()) >= rule.seconds
	}
	if slices.ContainsFunc(c.saveRules, due) || p.logOnDisk && !c.appendOnly || p.saveFailed && len(c.saveRules) > 0 {
		e.jobs.wanted |= saving
	}
}

// filesAreSettled reports whether maintainFiles will find nothing to do until the data or the settings change.
func (e *Engine) filesAreSettled() bool {
	p, c := &e.persistence, &e.config
	return e.jobs.running|e.jobs.wanted == noJob && !time.Now().Before(e.jobs.retryAt.Add(time.Second)) &&
		!p.syncing && !p.broken.Load() && p.syncedEnd == p.appended && e.toLog.enabled == c.appendOnly &&
		(len(c.saveRules) == 0 || e.changes == p.savedChanges)
}

func (e *Engine) syncLog() {
	p := &e.persistence
	if p.broken.Load() {
		_ = p.log.Retry() // flush reports the outcome
	}
	err := cmp.Or(p.flush(), p.log.Sync())
	e.locked(func() {
		if failed := err != nil && !errors.Is(err, errReplaced); failed && !p.reportedBroken {
			e.logger.Error("cannot write the append-only log; writes are refused until it can be", "error", err)
			p.reportedBroken = true
		} else if !failed && p.reportedBroken {
			e.logger.Info("the append-only log can be written again")
			p.reportedBroken = false
		}
		p.syncing = false
	})
}

func (e *Engine) reconfigureFiles(old *config) {
	if p := &e.persistence; p.log != nil {
		p.log.SetPolicy(e.config.fsync)
	}
	if e.config.appendOnly && !old.appendOnly {
		e.jobs.wanted |= rewriting
	}
}

var errReplaced = errors.New("the data was replaced by a primary's, and the log is being written anew")

// restartLog begins a new log after the data has been replaced as a whole.
func (e *Engine) restartLog() {
	e.changes++
	if e.toLog.enabled {
		e.persistence.log.Invalidate(errReplaced)
		e.persistence.broken.Store(true)
		e.jobs.wanted |= rewriting
	}
}

func (e *Engine) reportPersistence(r *report) {
	p, status := &e.persistence, []choice[bool]{{"ok", false}, {"err", true}}
	busy := func(kind job) int { return countTrue((e.jobs.running|e.jobs.wanted)&kind != 0) }
	r.add("loading:0\nasync_loading:0\nrdb_changes_since_last_save:%d", e.changes-p.savedChanges)
	r.add("rdb_bgsave_in_progress:%d\nrdb_last_save_time:%d", busy(saving), p.saved.Unix())
	r.add("rdb_last_bgsave_status:%s\nrdb_saves:%d", nameOf(status, p.saveFailed), p.saves)
	r.add("aof_enabled:%d\naof_rewrite_in_progress:%d", countTrue(e.config.appendOnly), countTrue(e.jobs.running == rewriting))
	r.add("aof_rewrite_scheduled:%d\naof_rewrites:%d", countTrue(e.jobs.wanted&rewriting != 0), p.rewrites)
	r.add("aof_last_bgrewrite_status:%s\naof_last_write_status:%s", nameOf(status, p.rewriteFailed), nameOf(status, p.broken.Load()))
	if e.config.appendOnly {
		size, base := p.log.Size()
		r.add("aof_current_size:%d\naof_base_size:%d", size, base)
	}
}
