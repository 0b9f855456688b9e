package aof

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/ringside-proxy/ringside/engine/disk"
	"github.com/ringside-proxy/ringside/engine/rdb"
)

// Loader receives the log's contents.
type Loader struct {
	// Snapshot reads a base file to its end.
	Snapshot func(*rdb.Reader) error
	// Command applies a logged command. Each file starts with a SELECT.
	Command func(args [][]byte) error
}

// tail is what recovery learned about the end of a file.
type tail struct {
	size     int64 // on disk
	sound    int64 // up to the end of the last whole unit
	checksum uint32
}

// Recover loads the log in the data directory, if there is one, and changes
// nothing on disk. The Log takes commands once it is resumed or rewritten.
func Recover(options Options, loader Loader) (*Log, error) {
	l := &Log{options: options, dir: filepath.Join(options.Dir, dirName)}
	if err := l.readManifest(); err != nil {
		return nil, err
	}
	var paths []string
	for _, p := range l.manifest {
		paths = append(paths, l.path(p.name))
	}
	if len(paths) == 0 {
		names, err := options.FS.List(options.Dir)
		if err != nil {
			return nil, err
		}
		if l.singleFile = slices.Contains(names, prefix); l.singleFile {
			paths = append(paths, filepath.Join(options.Dir, prefix))
		}
	}
	for i, path := range paths {
		end, err := loadFile(options.FS, path, loader)
		if err == nil && end.sound < end.size && i < len(paths)-1 {
			err = fmt.Errorf("offset %d: the file is cut short, but is not the log's last", end.sound)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if end.sound < end.size {
			options.Logger.Warn("dropping the torn tail of the append-only log",
				"file", path, "offset", end.sound, "bytes", end.size-end.sound)
		}
		if i == 0 && len(l.manifest) > 0 && l.manifest[0].kind == typeBase {
			l.baseSize.Store(end.sound)
		}
		l.size.Add(end.sound)
		l.recovered = end
	}
	return l, nil
}

func (l *Log) readManifest() error {
	path := l.path(manifestName)
	text, err := disk.ReadFile(l.options.FS, path)
	if err == nil {
		l.manifestOnDisk = true
		if l.manifest, err = parseManifest(text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names, err := l.options.FS.List(l.dir)
	for _, name := range names {
		switch extension := filepath.Ext(name); {
		case firstManifest().has(name):
			l.manifest = firstManifest()
		case extension == ".aof" || extension == ".rdb":
			return fmt.Errorf("%s is missing, so the place of %q in the log is unknown", path, name)
		}
	}
	return err
}

func loadFile(fs disk.FS, path string, loader Loader) (tail, error) {
	file, err := fs.Open(path)
	if err != nil {
		return tail{}, err
	}
	defer file.Close()
	var start int64
	var magic [9]byte
	if n, _ := file.ReadAt(magic[:], 0); rdb.IsSnapshot(magic[:n]) || filepath.Ext(path) == ".rdb" {
		snapshot := rdb.NewReader(file)
		if err := loader.Snapshot(snapshot); err != nil {
			return tail{}, err
		}
		start = snapshot.Offset()
	}
	end, err := endOfData(file, start)
	if err != nil || end == start {
		return tail{size: file.Size(), sound: start}, err
	}
	units := NewReader(io.NewSectionReader(file, start, end-start), start)
	for {
		switch err := units.Next(); {
		case err == nil:
		case errors.Is(err, io.ErrUnexpectedEOF) && units.endsIntact():
			return tail{}, fmt.Errorf("offset %d: a damaged command runs past the end of the file", units.Offset())
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return tail{size: file.Size(), sound: units.Offset(), checksum: units.checksum}, nil
		default:
			return tail{}, err
		}
		if err := units.Each(loader.Command); err != nil {
			return tail{}, fmt.Errorf("offset %d: %w", units.Offset(), err)
		}
	}
}

// endOfData finds where the trailing zeros begin. After a power cut a file can
// have its new length without its new contents, and no command ends in a zero.
func endOfData(file disk.Contents, start int64) (int64, error) {
	var block [4096]byte
	for end := file.Size(); end > start; {
		chunk := block[:min(int64(len(block)), end-start)]
		end -= int64(len(chunk))
		if _, err := file.ReadAt(chunk, end); err != nil {
			return 0, err
		}
		if data := bytes.TrimRight(chunk, "\x00"); len(data) > 0 {
			return end + int64(len(data)), nil
		}
	}
	return start, nil
}
