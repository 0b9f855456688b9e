package engine

import (
	"io"
	"path/filepath"
	"time"

	"github.com/ringside-proxy/ringside/engine/disk"
)

var persistenceCommands = map[string]handlerFunc{
	"save":         saveCommand,
	"bgsave":       bgsaveCommand,
	"bgrewriteaof": bgrewriteaofCommand,
	"lastsave":     func(s *Session, _ [][]byte) error { s.int64(s.engine.persistence.saved.Unix()); return nil },
}

// job is a set of the background tasks that take a snapshot. They run one at a time.
type job uint8

const (
	noJob     job = 0
	rewriting job = 1 << iota
	syncing
	saving
)

// retryDelay is the pause before the engine, of its own accord, takes another snapshot after one has failed.
const retryDelay = 2 * time.Second

type jobs struct {
	running, wanted job
	retryAt         time.Time
	savers          []*Session // wait for the next snapshot, in SAVE
}

// startJob starts the most urgent job that is wanted. It runs between units.
func (e *Engine) startJob() {
	j := &e.jobs
	j.running = j.wanted & -j.wanted
	j.wanted &^= j.running
	var work func() error
	var savers []*Session
	switch j.running {
	case rewriting:
		work = e.rewriteLog
	case syncing:
		work = e.beginFullSync()
	case saving:
		work, savers, j.savers = e.beginSave(), j.savers, nil
	}
	e.background.Go(func() {
		err := work()
		e.locked(func() {
			if err != nil {
				j.retryAt = time.Now().Add(retryDelay)
				e.logger.Error("a snapshot has failed", "for", nameOf(jobNames, j.running), "error", err)
			}
			for _, s := range savers {
				s.answer(func(s *Session) {
					if err != nil {
						s.fail(failure("ERR " + err.Error()))
					} else {
						s.ok()
					}
				})
			}
			j.running = noJob
		})
	})
}

var jobNames = []choice[job]{{"the log's rewrite", rewriting}, {"a replica", syncing}, {snapshotName, saving}}

// beginSave fixes the moment of dump.rdb, and returns the work of writing it, to be done without the lock.
// That also removes a log which the settings no longer ask for.
func (e *Engine) beginSave() func() error {
	p, snapshot, changes := &e.persistence, e.beginSnapshot(), e.changes
	path := filepath.Join(e.config.dir, snapshotName)
	return func() error {
		err := disk.Replace(p.fs, path, snapshot.writeTo)
		snapshot.end()
		e.lockBetweenUnits()
		retires := err == nil && p.logOnDisk && !e.config.appendOnly
		if p.saveFailed = err != nil; err == nil {
			p.saved, p.savedChanges = time.Now(), changes
			p.saves++
		}
		if retires {
			e.toLog.enabled, p.logOnDisk = false, false
		}
		e.mu.Unlock()
		if retires {
			_ = p.log.Stop() // its contents no longer matter
			err = p.log.Remove()
		}
		return err
	}
}

// rewriteLog replaces the log by a snapshot and the writes that follow it, or starts the log that way.
// It runs without the lock.
func (e *Engine) rewriteLog() error {
	p := &e.persistence
	starts := false
	err := p.log.Rewrite(func(base io.Writer, cut func()) error {
		e.lockBetweenUnits()
		if e.scripting.abandoned {
			e.mu.Unlock()
			return errClosing
		}
		cut()
		starts, e.toLog.enabled, e.toLog.selected = !e.toLog.enabled, true, nil
		snapshot := e.beginSnapshot()
		e.mu.Unlock()
		return snapshot.writeTo(base)
	})
	_ = p.flush() // to learn that a broken log is sound again
	e.mu.Lock()
	defer e.mu.Unlock()
	if p.rewriteFailed = err != nil; err == nil {
		p.logOnDisk = true
		p.rewrites++
	} else if starts {
		e.toLog.enabled = false
	}
	return err
}

var errNoFiles = failure("ERR " + errNoDir.Error())

// saveCommand keeps only its own client waiting.
func saveCommand(s *Session, _ [][]byte) error {
	j := &s.engine.jobs
	if s.engine.persistence.log == nil {
		return errNoFiles
	}
	j.wanted, j.savers = j.wanted|saving, append(j.savers, s)
	s.startWaiting(&wait{reason: forWork}, 0)
	return nil
}

func bgsaveCommand(s *Session, args [][]byte) error {
	j, p := &s.engine.jobs, parser{rest: args[1:]}
	switch p.accept("schedule"); {
	case p.more():
		return errSyntax
	case s.engine.persistence.log == nil:
		return errNoFiles
	case j.running == saving:
		return failure("ERR Background save already in progress")
	}
	s.requestJob(saving, "Background saving")
	return nil
}

func bgrewriteaofCommand(s *Session, _ [][]byte) error {
	if !s.engine.config.appendOnly {
		return failure("ERR there is no append-only log to rewrite: appendonly is off")
	} else if s.engine.jobs.running == rewriting {
		return failure("ERR Background append only file rewriting already in progress")
	}
	s.requestJob(rewriting, "Background append only file rewriting")
	return nil
}

func (s *Session) requestJob(kind job, description string) {
	if j := &s.engine.jobs; j.running|j.wanted != noJob || s.cannotBlock {
		s.status(description + " scheduled")
	} else {
		s.status(description + " started")
	}
	s.engine.jobs.wanted |= kind
}
