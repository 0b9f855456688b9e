// Package disk is the engine's view of a file system: few enough operations
// that a test can simulate a disk that fills up or loses power.
package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// FS holds the engine's files. Nothing survives a power cut until it is synced:
// a file's bytes by File.Sync, its name by SyncDir.
type FS interface {
	MkdirAll(dir string) error
	// List returns the names in dir, and none if it does not exist.
	List(dir string) ([]string, error)
	Open(name string) (Contents, error)
	// OpenAt opens or creates a file, cuts it to size bytes and appends from there.
	OpenAt(name string, size int64) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	SyncDir(dir string) error
	// Lock claims dir until the result is closed or the process ends.
	Lock(dir string) (io.Closer, error)
}

// File is a file open for appending. Sync may run during a Write.
type File interface {
	io.WriteCloser
	Sync() error
}

// Contents is a file open for reading.
type Contents struct {
	*io.SectionReader
	io.Closer
}

// LockName is the file that OS.Lock creates in a directory and leaves there.
const LockName = "lock"

// ErrLocked reports that another engine has the directory.
var ErrLocked = errors.New("in use by another process")

// OS is the real file system. What it creates is private to the user.
type OS struct{}

const (
	privateDir  = 0o700
	privateFile = 0o600
)

// MkdirAll implements FS.
func (OS) MkdirAll(dir string) error { return os.MkdirAll(dir, privateDir) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (OS) Remove(name string) error { return os.Remove(name) }

// List implements FS.
func (OS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// Open implements FS.
func (OS) Open(name string) (Contents, error) {
	file, err := os.Open(name)
	if err != nil {
		return Contents{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return Contents{}, errors.Join(err, file.Close())
	}
	return Contents{io.NewSectionReader(file, 0, info.Size()), file}, nil
}

// OpenAt implements FS.
func (OS) OpenAt(name string, size int64) (File, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, privateFile)
	if err != nil {
		return nil, err
	}
	end, err := file.Seek(0, io.SeekEnd)
	if err == nil && end != size {
		if err = file.Truncate(size); err == nil {
			_, err = file.Seek(size, io.SeekStart)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// SyncDir implements FS.
func (OS) SyncDir(dir string) error {
	if runtime.GOOS == "windows" { // where a directory cannot be synced
		return nil
	}
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Lock implements FS.
func (OS) Lock(dir string) (io.Closer, error) {
	file, err := os.OpenFile(filepath.Join(dir, LockName), os.O_RDWR|os.O_CREATE, privateFile)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", dir, err), file.Close())
	}
	return heldLock{file}, nil
}

type heldLock struct{ file *os.File }

// Close unlocks first: a child that the program is starting shares the file, and so the lock, until its exec.
func (h heldLock) Close() error { return errors.Join(unlock(h.file), h.file.Close()) }
