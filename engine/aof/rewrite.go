package aof

import (
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/ringside-proxy/ringside/engine/disk"
)

var errInvalidated = errors.New("the log failed, or the data was replaced, during the rewrite")

// Rewrite replaces the log by a new base and an increment. The snapshot
// function writes the base; it must call cut at the snapshot's point in time,
// while nothing is being appended. cut does no I/O.
func (l *Log) Rewrite(snapshot func(base io.Writer, cut func()) error) error {
	parts, next, err := l.beginRewrite()
	if err != nil {
		return err
	}
	epoch := 0
	cut := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.invalid {
			l.pending = nil // the base has all of it, and the old increment must get none
		}
		l.next, next.skip, epoch = next, len(l.pending), l.epoch
	}
	var base countingWriter
	err = disk.Replace(l.options.FS, l.path(parts[0].name), func(w io.Writer) error {
		base.Writer = w
		return snapshot(&base, cut)
	})
	return l.endRewrite(parts, next, epoch, base.count, err)
}

func (l *Log) beginRewrite() (manifest, *increment, error) {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	err := l.options.FS.MkdirAll(l.dir)
	if err == nil && !l.manifestOnDisk {
		// Without a manifest, recovery could not tell that the new files are unfinished.
		if err = l.options.FS.SyncDir(l.dir); err == nil {
			err = l.writeManifest(l.manifest)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	sequence := int64(2) // 1 belongs to firstManifest
	for _, p := range l.manifest {
		sequence = max(sequence, p.sequence+1)
	}
	parts := manifest{basePart(sequence), incrementPart(sequence)}
	file, err := l.options.FS.OpenAt(l.path(parts[1].name), 0)
	return parts, &increment{file: file}, err
}

// endRewrite changes over to the new files, or if err is set drops them.
func (l *Log) endRewrite(parts manifest, next *increment, epoch int, baseSize int64, err error) error {
	l.syncMu.Lock()
	if err == nil {
		err = l.changeManifest(parts, next, epoch)
	}
	l.writeMu.Lock()
	l.mu.Lock()
	obsolete := next
	if err == nil {
		obsolete, l.current = l.current, next
		l.baseSize.Store(baseSize)
		l.size.Store(baseSize + next.size)
		// Bytes from before the cut may still be waiting, and the base has them.
		l.pending = l.pending[next.skip:]
		if l.invalid && epoch == l.epoch {
			l.err, l.invalid = nil, false
		}
	}
	l.next = nil
	l.mu.Unlock()
	l.writeMu.Unlock()
	l.syncMu.Unlock()

	if obsolete != nil {
		_ = obsolete.file.Close() // nothing depends on its contents any more
	}
	l.removeUnlisted()
	if err == nil {
		err = l.removeSingleFile()
	}
	return err
}

// changeManifest needs syncMu. Commands still go to both increments while it
// runs, so it does not matter which manifest a crash leaves.
func (l *Log) changeManifest(parts manifest, next *increment, epoch int) error {
	if err := next.file.Sync(); err != nil {
		return err
	}
	l.writeMu.Lock()
	l.mu.Lock()
	sound := epoch == l.epoch && len(next.unwritten) == 0
	l.mu.Unlock()
	l.writeMu.Unlock()
	if !sound {
		return errInvalidated
	}
	if err := l.writeManifest(parts); err != nil {
		// Either manifest may be in force: keep the files of both, and trust neither.
		l.manifest = append(l.manifest, parts...)
		l.Invalidate(err)
		return err
	}
	l.manifest = parts
	return nil
}

// Remove deletes a stopped log, once a newer snapshot has made it stale.
func (l *Log) Remove() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if len(l.manifest) > 0 || l.manifestOnDisk {
		if err := l.writeManifest(nil); err != nil {
			return err
		}
		l.manifest = nil
		l.size.Store(0)
		l.baseSize.Store(0)
		l.removeUnlisted()
		if err := l.options.FS.SyncDir(l.dir); err != nil {
			return err
		}
		l.manifestOnDisk = false
		if err := l.options.FS.Remove(l.path(manifestName)); err != nil {
			return err
		}
	}
	return l.removeSingleFile()
}

func (l *Log) removeSingleFile() error {
	if !l.singleFile {
		return nil
	}
	l.singleFile = false
	if err := l.options.FS.Remove(filepath.Join(l.options.Dir, prefix)); err != nil {
		return err
	}
	return l.options.FS.SyncDir(l.options.Dir)
}

// removeUnlisted deletes what earlier logs and unfinished rewrites left.
func (l *Log) removeUnlisted() {
	names, err := l.options.FS.List(l.dir)
	for _, name := range names {
		extension := filepath.Ext(name)
		ours := strings.HasPrefix(name, prefix) && (extension == ".aof" || extension == ".rdb" || strings.HasSuffix(name, disk.Temporary(".rdb")))
		if ours && !l.manifest.has(name) {
			err = errors.Join(err, l.options.FS.Remove(l.path(name)))
		}
	}
	if err != nil {
		l.options.Logger.Warn("cannot remove old files of the append-only log", "error", err)
	}
}

type countingWriter struct {
	io.Writer
	count int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.count += int64(n)
	return n, err
}
