package disk

import (
	"errors"
	"io"
	"path/filepath"
)

// syncInterval paces a big file. Left to pile up, its pages would go out in one
// burst and hold up the log's own syncs.
const syncInterval = 8 << 20

// Temporary returns the name under which Replace builds the file.
func Temporary(name string) string { return name + ".tmp" }

// Replace gives a file the contents that fill writes. After a crash the file is
// either whole or as it was before.
func Replace(fs FS, name string, fill func(io.Writer) error) error {
	temporary := Temporary(name)
	file, err := fs.OpenAt(temporary, 0)
	if err != nil {
		return err
	}
	if err = fill(&pacedWriter{file: file}); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = fs.Rename(temporary, name)
	}
	if err != nil {
		return errors.Join(err, fs.Remove(temporary))
	}
	return fs.SyncDir(filepath.Dir(name))
}

// WriteFile is Replace for contents already in memory.
func WriteFile(fs FS, name string, contents []byte) error {
	return Replace(fs, name, func(w io.Writer) error {
		_, err := w.Write(contents)
		return err
	})
}

// ReadFile returns a file's contents.
func ReadFile(fs FS, name string) ([]byte, error) {
	file, err := fs.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

type pacedWriter struct {
	file     File
	unsynced int
}

func (w *pacedWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.unsynced += n; err == nil && w.unsynced >= syncInterval {
		w.unsynced, err = 0, w.file.Sync()
	}
	return n, err
}
