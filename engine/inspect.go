package engine

import "github.com/ringside-proxy/ringside/engine/disk"

// OpenCopy returns an engine that lives in memory only, with the data that Open would load from directory.
// It neither locks nor changes the directory. It must be closed.
func OpenCopy(directory string) (*Engine, error) {
	e, err := Open(Options{})
	if err != nil {
		return nil, err
	}
	e.locked(func() {
		e.config.appendOnly = true // as by default, a log takes precedence over a snapshot
		_, err = e.loadFiles(disk.OS{}, directory)
		// Without a log the engine never touches a file.
		e.config.appendOnly = false
		e.persistence.log = nil
		e.persistence.logOnDisk = false
	})
	if err != nil {
		_ = e.Close() // fails only with files
		return nil, err
	}
	return e, nil
}

// HasKey reports whether any database has an unexpired key that matches. It holds the engine's lock until it finds one,
// and matches must not keep its argument.
func (e *Engine) HasKey(matches func(key []byte) bool) (found bool) {
	e.locked(func() {
		s := e.newSession(fromClient)
		visit := func(candidate entry) {
			found = found || matches(s.db.Key(candidate)) && !s.expired(candidate)
		}
		for s.db = range e.usedDatabases {
			for cursor := s.db.Scan(0, visit); cursor != 0 && !found; {
				cursor = s.db.Scan(cursor, visit)
			}
		}
	})
	return found
}
