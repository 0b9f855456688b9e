// Package aof keeps an append-only log in the multi-part format of Redis 7: a
// base snapshot, increments of commands, and a manifest that lists them.
//
// A rewrite never changes the log in force. From the moment of the new base's
// snapshot, commands go to both the old increment and a new one, and a single
// rename of the manifest changes over. So no command waits for a sync on a
// rewrite's account, and a rewrite that fails leaves nothing behind.
package aof

import (
	"errors"
	"hash/crc32"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/engine/disk"
)

// Policy says when the log is synced.
type Policy int32

// The policies, as Redis's appendfsync names them.
const (
	EverySecond Policy = iota
	Always
	Never
)

// A buffer that a burst grew past this is not kept.
const maxIdleBuffer = 4 << 20

// Options says where a log is.
type Options struct {
	FS     disk.FS
	Dir    string // the data directory; the log has a subdirectory
	Logger *slog.Logger
}

// Log is an append-only log. Append, Flush, Sync, Invalidate and the accessors are
// safe from any goroutine. The other methods are for one owner to call in turn.
type Log struct {
	options Options
	dir     string
	policy  atomic.Int32

	// Locks are taken in the order syncMu, writeMu, mu. Only mu is never held over I/O.
	syncMu         sync.Mutex
	manifest       manifest
	manifestOnDisk bool
	singleFile     bool // the log came from the one file that Redis kept before 7.0
	recovered      tail

	writeMu sync.Mutex
	spare   []byte

	mu       sync.Mutex
	pending  []byte
	appended int64
	current  *increment // of the log in force
	next     *increment // of the rewrite in progress
	err      error      // while set, nothing is acknowledged
	invalid  bool       // the files no longer match the data; only a rewrite clears err
	epoch    int        // counts invalidations

	dirty          atomic.Bool // Flush has work or an error
	syncOverdue    atomic.Bool
	safe           atomic.Int64
	size, baseSize atomic.Int64
}

// increment is an open file of commands. Its fields belong to writeMu, but for skip.
type increment struct {
	file      disk.File
	skip      int    // bytes of Log.pending that predate this file
	unwritten []byte // what a failed write left over
	checksum  uint32 // of recovered bytes that no checksum line covers yet
	size      int64
	unsynced  atomic.Bool
}

// write adds batch, which must have room for a checksum line after it.
func (f *increment) write(batch []byte) error {
	if len(batch) > 0 {
		batch = appendMark(batch, crc32.Update(f.checksum, castagnoli, batch))
		f.checksum = 0
	}
	if len(f.unwritten) > 0 {
		batch = append(f.unwritten, batch...)
	}
	if len(batch) == 0 {
		return nil
	}
	n, err := f.file.Write(batch)
	f.unwritten = append([]byte(nil), batch[n:]...)
	f.size += int64(n)
	f.unsynced.Store(true)
	return err
}

func (l *Log) path(name string) string { return filepath.Join(l.dir, name) }

// SetPolicy changes the policy, which starts as EverySecond.
func (l *Log) SetPolicy(policy Policy) { l.policy.Store(int32(policy)) }

// Size returns the bytes in all the log's files, and in its base alone.
func (l *Log) Size() (total, base int64) { return l.size.Load(), l.baseSize.Load() }

// Safe returns the position up to which commands may be acknowledged.
func (l *Log) Safe() int64 { return l.safe.Load() }

// Err returns why commands cannot be logged, if so, and whether it takes a rewrite to go on.
func (l *Log) Err() (needsRewrite bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.invalid, l.err
}

// Resume continues the recovered log, or starts one if there was none. It reports
// false when the files that it found cannot be appended to, but must be rewritten.
func (l *Log) Resume() (bool, error) {
	if len(l.manifest) == 0 && !l.singleFile && !l.manifestOnDisk {
		l.manifest = firstManifest()
	}
	if len(l.manifest) == 0 || l.manifest[len(l.manifest)-1].kind != typeIncrement {
		return false, nil
	}
	if err := l.options.FS.MkdirAll(l.dir); err != nil {
		return false, err
	}
	file, err := l.options.FS.OpenAt(l.path(l.manifest[len(l.manifest)-1].name), l.recovered.sound)
	if err != nil {
		return false, err
	}
	l.current = &increment{file: file, checksum: l.recovered.checksum}
	l.current.unsynced.Store(true) // the last process may have died before its sync
	l.removeUnlisted()
	return true, nil
}

// Append queues whole units of commands, and returns the position of their end.
func (l *Log) Append(units []byte) int64 {
	l.mu.Lock()
	l.pending = append(l.pending, units...)
	l.appended += int64(len(units))
	position := l.appended
	if len(l.pending) == len(units) {
		l.dirty.Store(true)
	}
	l.mu.Unlock()
	return position
}

// Flush writes what has been appended, and under Always syncs it. After a
// failure it returns that error, without trying, until Retry or a rewrite succeeds.
func (l *Log) Flush() error {
	if !l.dirty.Load() {
		return nil
	}
	return l.flush(false)
}

// Retry tries again after a failed write, and picks up in mid-command if need be.
func (l *Log) Retry() error { return l.flush(true) }

func (l *Log) flush(retry bool) error {
	always := Policy(l.policy.Load()) == Always
	if always || l.syncOverdue.Load() {
		l.syncMu.Lock()
		defer l.syncMu.Unlock()
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	position, err := l.writePending(retry)
	if err == nil && always {
		err = l.syncFiles()
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.invalid {
		l.err = nil
		l.safe.Store(position)
		l.dirty.Store(len(l.pending) > 0)
	}
	return l.err
}

// writePending needs writeMu.
func (l *Log) writePending(retry bool) (position int64, err error) {
	l.mu.Lock()
	if err := l.err; err != nil && (!retry || l.invalid) {
		l.mu.Unlock()
		return 0, err
	}
	batch, position := slices.Grow(l.pending, markSize), l.appended
	current, next, skip := l.current, l.next, 0
	if next != nil {
		skip, next.skip = next.skip, 0
	}
	l.pending = l.spare[:0]
	l.mu.Unlock()

	if current != nil {
		before := current.size
		err = current.write(batch)
		l.size.Add(current.size - before)
	}
	if next != nil {
		err = errors.Join(err, next.write(batch[skip:]))
	}
	if l.spare = batch; cap(batch) > maxIdleBuffer {
		l.spare = nil
	}
	if err != nil {
		l.mu.Lock()
		l.err = err
		l.dirty.Store(true)
		l.mu.Unlock()
	}
	return position, err
}

// Sync is to be called every second. If the disk takes longer than another
// second, Flush waits for it, so that no more than two seconds are ever at risk.
func (l *Log) Sync() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if Policy(l.policy.Load()) == Never {
		return l.establish()
	}
	overdue := make(chan struct{})
	timer := time.AfterFunc(time.Second, func() {
		l.syncOverdue.Store(true)
		close(overdue)
	})
	err := l.syncFiles()
	if !timer.Stop() {
		<-overdue
		l.syncOverdue.Store(false)
	}
	return err
}

// syncFiles needs syncMu. After a failed sync the kernel may have dropped the
// pages and would report success next time, so only a rewrite is a cure.
func (l *Log) syncFiles() error {
	l.mu.Lock()
	files := [...]*increment{l.current, l.next}
	l.mu.Unlock()
	var err error
	for _, f := range files {
		if f != nil && err == nil && f.unsynced.Swap(false) {
			err = f.file.Sync()
		}
	}
	if err != nil {
		l.Invalidate(err)
		return err
	}
	return l.establish()
}

// establish makes a new log's names durable. It needs syncMu.
func (l *Log) establish() error {
	if l.manifestOnDisk || len(l.manifest) == 0 {
		return nil
	}
	// The increment's name must be on disk before a manifest that lists it.
	err := l.options.FS.SyncDir(l.dir)
	if err == nil {
		err = l.writeManifest(l.manifest)
	}
	if err != nil {
		l.Invalidate(err)
	}
	return err
}

// writeManifest needs syncMu.
func (l *Log) writeManifest(m manifest) error {
	if err := disk.WriteFile(l.options.FS, l.path(manifestName), m.encode()); err != nil {
		return err
	}
	if !l.manifestOnDisk {
		if err := l.options.FS.SyncDir(l.options.Dir); err != nil {
			return err
		}
		// The data directory and its parent may be new too. Those above them need not be readable.
		parent := filepath.Dir(l.options.Dir)
		_, _ = l.options.FS.SyncDir(parent), l.options.FS.SyncDir(filepath.Dir(parent))
	}
	l.manifestOnDisk = true
	return nil
}

// Invalidate declares that the files no longer lead to the data in memory. They
// stay as they are, and Flush returns reason until a rewrite begun after now ends.
func (l *Log) Invalidate(reason error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err, l.invalid = reason, true
	l.epoch++
	l.dirty.Store(true)
}

// Stop writes, syncs and closes the log. A rewrite can start it again.
func (l *Log) Stop() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	_, err := l.writePending(true)
	err = errors.Join(err, l.syncFiles())
	l.mu.Lock()
	current := l.current
	l.current, l.pending, l.spare, l.err, l.invalid = nil, nil, nil, nil, false
	l.dirty.Store(false)
	l.mu.Unlock()
	if current != nil {
		err = errors.Join(err, current.file.Close())
	}
	return err
}
