// Package engine is a data store with the commands, replies and file formats of Redis 7.2.
//
// An Engine is used through Sessions, each of which behaves as one connection to Redis: commands go in as
// arguments and replies come out as RESP. Package server puts an Engine on a socket.
//
// One mutex guards an Engine. Each top-level command is a unit: it sees one instant of the clock, and its effects
// reach the log and the replicas whole or not at all. Work that grows with the data (expiry, eviction, snapshots)
// takes the mutex for a short slice at a time.
package engine

import (
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/engine/disk"
	"github.com/ringside-proxy/ringside/internal/command"
)

// Version is the version of Redis whose behaviour the engine has, and which INFO and HELLO report.
const Version = "7.2.6"

// Options configure an Engine. The zero value is a store that lives in memory only.
type Options struct {
	// Dir is where the data is kept. If it is empty, nothing is kept on disk.
	Dir string
	// Settings holds values by their names in redis.conf. An unknown name is an error.
	Settings map[string]string
	// Logger defaults to one that discards everything.
	Logger *slog.Logger
	// OnScriptCommand, if set, sees each command that a script calls, under the engine's lock.
	// If it returns an error text, the call fails with it.
	OnScriptCommand func(spec *command.Spec, args [][]byte) string
	// FS defaults to the real file system.
	FS disk.FS
}

// Engine holds sixteen databases. Its methods, and those of its Sessions, may be called from any goroutine.
type Engine struct {
	mu sync.Mutex

	instant     int64  // Unix milliseconds for the current unit; 0 until something asks
	clock       uint32 // coarse time in clockTicks, kept by maintenance
	changes     int64  // counts writes
	emitted     int64  // changes, when effects were last handed on
	current     *Session
	toLog       effects
	toReplicas  effects
	batch       *batch
	scratch     []byte // empty between commands
	floats      longDoubles
	ready       []readyKey
	serving     bool // the ready keys
	refusedRoom bool // memory was over the limit, with nothing to evict, when the current command began
	closed      bool
	config      config
	stats       stats
	databases   [databaseCount]database
	sessions    map[int64]*Session
	lastID      int64
	monitors    []*Session
	pause       pause
	postponed   []*Session
	pubsub      pubsub
	tracking    tracking
	slowlog     slowlog

	longestReply int // maxReply, or less in tests
	eviction     eviction
	scripting    scripting
	snapshot     *snapshot // in progress
	persistence  persistence
	replication  replication
	jobs         jobs

	options     Options
	logger      *slog.Logger
	runID       string
	started     time.Time
	dormancy    dormancy
	timer       *time.Timer
	background  sync.WaitGroup
	scriptEnded sync.Cond
	shutdown    chan struct{}
}

// Open returns an engine that holds whatever options.Dir does. It must be closed.
func Open(options Options) (*Engine, error) {
	e := &Engine{
		options: options, logger: options.Logger, config: defaultConfig(options.Dir),
		sessions: map[int64]*Session{}, runID: randomID(), started: time.Now(), shutdown: make(chan struct{}), longestReply: maxReply,
	}
	if e.logger == nil {
		e.logger = slog.New(slog.DiscardHandler)
	}
	if err := e.config.setAll(options.Settings); err != nil {
		return nil, err
	}
	e.scriptEnded.L = &e.mu
	e.setClock(e.started)
	e.stats.commands = make([]commandStats, len(handlers))
	e.replication.id = randomID()
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.openFiles(); err != nil {
		e.release()
		return nil, err
	}
	if e.config.replicaOf != "" {
		e.follow(e.config.replicaOf)
	}
	e.timer = time.AfterFunc(maintenanceInterval, e.maintain)
	return e, nil
}

// Close ends every session, puts the data on disk as the settings ask, and frees the memory.
func (e *Engine) Close() error {
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		return nil
	}
	e.closed = true
	e.timer.Stop()
	e.stopFollowing()
	e.scripting.abandon()
	for _, s := range e.sessions {
		s.kill()
	}
	e.mu.Unlock()
	e.background.Wait()

	err := e.closeFiles()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.release()
	return err
}

// Shutdown is closed once a client has sent SHUTDOWN. It is for the engine's owner to call Close then.
func (e *Engine) Shutdown() <-chan struct{} { return e.shutdown }

func (e *Engine) release() {
	e.scripting.release()
	for db := range e.usedDatabases {
		db.Release()
		db.Keyspace = nil
	}
}

// now returns the current unit's time in Unix milliseconds. Most commands never ask, and so read no clock.
func (e *Engine) now() int64 {
	if e.instant == 0 {
		e.instant = time.Now().UnixMilli()
	}
	return e.instant
}

// finishUnit hands on the effects of the command or task that has just run, and lets waiting clients react.
func (e *Engine) finishUnit() {
	if e.scripting.away != nil {
		return // the unit in progress is the script's
	}
	if e.toLog.count|e.toReplicas.count != 0 {
		e.emitEffects()
	}
	e.current, e.instant = nil, 0
	if e.tracking.unsent {
		e.sendBroadcasts()
	}
	if len(e.ready) > 0 {
		e.serveWaiters()
	}
	if e.jobs.wanted != noJob && e.jobs.running == noJob {
		e.startJob()
	}
}

// locked runs a task of a timer or a background goroutine, unless the engine is closed.
func (e *Engine) locked(task func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		task()
		e.finishUnit()
	}
}

// randomID returns forty hexadecimal digits.
func randomID() string {
	var id [20]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}
