// Package disktest simulates a disk that fills up, fails and loses power.
package disktest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ringside-proxy/ringside/engine/disk"
)

// ErrFull is the error of a write that does not fit.
var ErrFull = errors.New("no space left on device")

// Disk is a disk.FS in memory that knows what has been synced.
type Disk struct {
	mu       sync.Mutex
	files    map[string]*file
	durable  map[string]*file // the names that SyncDir has seen
	capacity int
	hook     func(operation, name string) error
}

type file struct {
	data   []byte
	synced int
}

// New returns an empty disk of unlimited size.
func New() *Disk {
	return &Disk{files: map[string]*file{}, durable: map[string]*file{}, capacity: math.MaxInt}
}

// SetCapacity limits the bytes in all files together.
func (d *Disk) SetCapacity(size int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = size
}

// SetHook has hook run before each "open", "write", "sync", "rename", "remove"
// and "syncdir". It may wait, take a crash image, or fail the operation.
func (d *Disk) SetHook(hook func(operation, name string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// AfterKill returns the disk as the next process would find it.
func (d *Disk) AfterKill() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	image := New()
	for name, f := range d.files {
		image.put(name, f.data)
	}
	return image
}

// AfterPowerCut returns the disk without its unsynced names and data. Given a
// source of chance, some of them survive, and some lost data reads as zeros.
func (d *Disk) AfterPowerCut(chance *rand.Rand) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	lucky := func() bool { return chance != nil && chance.IntN(2) == 0 }
	names := maps.Clone(d.durable)
	maps.Copy(names, d.files)
	image := New()
	for _, name := range slices.Sorted(maps.Keys(names)) {
		f := d.durable[name]
		if lucky() {
			f = d.files[name]
		}
		if f == nil {
			continue
		}
		kept := f.synced
		if lucky() {
			kept += chance.IntN(len(f.data) - kept + 1)
		}
		data := f.data[:kept:kept]
		if lucky() {
			data = append(data, make([]byte, len(f.data)-kept)...)
		}
		image.put(name, data)
	}
	return image
}

func (d *Disk) put(name string, data []byte) {
	f := &file{data: slices.Clip(data), synced: len(data)}
	d.files[name], d.durable[name] = f, f
}

// Files returns every file's contents by name.
func (d *Disk) Files() map[string]string {
	d.mu.Lock()
	defer d.mu.Unlock()
	contents := map[string]string{}
	for name, f := range d.files {
		contents[name] = string(f.data)
	}
	return contents
}

func (d *Disk) do(operation, name string, change func() error) error {
	d.mu.Lock()
	hook := d.hook
	d.mu.Unlock()
	if hook != nil {
		if err := hook(operation, name); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return change()
}

// MkdirAll implements disk.FS. Directories are implied by the files in them.
func (d *Disk) MkdirAll(string) error { return nil }

// Lock implements disk.FS, and always succeeds.
func (d *Disk) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// List implements disk.FS.
func (d *Disk) List(dir string) (names []string, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.files {
		if filepath.Dir(name) == dir {
			names = append(names, filepath.Base(name))
		}
	}
	return names, nil
}

// Open implements disk.FS.
func (d *Disk) Open(name string) (disk.Contents, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.files[name]
	if f == nil {
		return disk.Contents{}, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	contents := io.NewSectionReader(bytes.NewReader(f.data), 0, int64(len(f.data)))
	return disk.Contents{SectionReader: contents, Closer: io.NopCloser(nil)}, nil
}

// OpenAt implements disk.FS.
func (d *Disk) OpenAt(name string, size int64) (disk.File, error) {
	h := &handle{disk: d, name: name}
	return h, d.do("open", name, func() error {
		if d.files[name] == nil {
			d.files[name] = &file{}
		}
		h.file = d.files[name]
		h.data, h.synced = slices.Clip(h.data[:size]), min(h.synced, int(size))
		return nil
	})
}

// Rename implements disk.FS.
func (d *Disk) Rename(from, to string) error {
	return d.do("rename", to, func() error {
		d.files[to] = d.files[from]
		delete(d.files, from)
		return nil
	})
}

// Remove implements disk.FS.
func (d *Disk) Remove(name string) error {
	return d.do("remove", name, func() error {
		delete(d.files, name)
		return nil
	})
}

// SyncDir implements disk.FS.
func (d *Disk) SyncDir(dir string) error {
	return d.do("syncdir", dir, func() error {
		maps.DeleteFunc(d.durable, func(name string, _ *file) bool { return filepath.Dir(name) == dir })
		for name, f := range d.files {
			if filepath.Dir(name) == dir {
				d.durable[name] = f
			}
		}
		return nil
	})
}

type handle struct {
	*file
	disk *Disk
	name string
}

func (h *handle) Write(p []byte) (n int, err error) {
	err = h.disk.do("write", h.name, func() error {
		free := h.disk.capacity
		for _, f := range h.disk.files {
			free -= len(f.data)
		}
		n = max(0, min(len(p), free))
		h.data = append(h.data, p[:n]...)
		if n < len(p) {
			return ErrFull
		}
		return nil
	})
	return n, err
}

// Sync covers only what was written before it began, however long the hook takes.
func (h *handle) Sync() error {
	h.disk.mu.Lock()
	size := len(h.data)
	h.disk.mu.Unlock()
	return h.disk.do("sync", h.name, func() error {
		h.synced = max(h.synced, size)
		return nil
	})
}

func (h *handle) Close() error { return nil }
