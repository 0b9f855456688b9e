package backend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/engine/disk"
)

// ReservedPrefix starts the names of Ringside's own keys.
const ReservedPrefix = "__ringside__:"

// CheckDataDirectory returns an error if cfg.DataDir holds keys of an embedded shard that cfg does not list as embedded.
// No other check can see those keys, since the shard that has them, and its placement record, would never be opened.
func CheckDataDirectory(cfg *config.Config, logger *slog.Logger) error {
	names, err := listStoredShards(cfg.DataDir)
	if err != nil {
		logger.Warn("cannot search all of data_dir for embedded shards", "error", err)
	}
	return checkUnlistedShards(cfg, names, func(name string) (bool, error) {
		directory := filepath.Join(cfg.DataDir, directoryName(name))
		if isLocked(directory) { // another process serves its keys
			return false, nil
		}
		if isServedByRemoteShard(cfg, name, directory) {
			// Without the lock file the directory is no longer an engine's, so later starts need not reach that server.
			if err := os.Remove(filepath.Join(directory, disk.LockName)); err != nil {
				logger.Warn("cannot remove the lock file of a former embedded shard", "shard", name, "error", err)
			}
			return false, nil
		}
		return hasStoredUserKeys(directory)
	})
}

// CheckDroppedEngines is CheckDataDirectory for a reload to cfg. It covers the embedded shards that f has opened:
// any other was checked at the start, or belongs to another process.
func (f *Fleet) CheckDroppedEngines(cfg *config.Config) error {
	f.reloading.Lock()
	defer f.reloading.Unlock()
	return checkUnlistedShards(cfg, slices.Sorted(maps.Keys(f.byName)), func(name string) (bool, error) {
		return hasUserKeys(f.byName[name]), nil
	})
}

func checkUnlistedShards(cfg *config.Config, names []string, hasKeys func(name string) (bool, error)) error {
	var failures []error
	for _, name := range names {
		index := slices.IndexFunc(cfg.Shards, func(shard config.Shard) bool { return shard.Name == name })
		cause := "the config does not list it"
		switch {
		case len(cfg.Cluster) > 0:
			cause = "the config names a Redis Cluster"
		case index >= 0 && cfg.Shards[index].Endpoint.Embedded:
			continue
		case index >= 0:
			cause = "the config gives its name to a remote server (if that server has these keys, delete the file `" + disk.LockName + "` in that directory)"
		}
		directory := filepath.Join(cfg.DataDir, directoryName(name))
		found, err := hasKeys(name)
		if err != nil {
			failures = append(failures, fmt.Errorf("embedded shard %q may have keys in %s (%w), but %s", name, directory, err, cause))
		} else if found {
			failures = append(failures, fmt.Errorf("embedded shard %q has keys in %s, but %s", name, directory, cause))
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%w\nthose keys would read as missing. To keep them, list each such shard under its name with `url: embedded`; "+
		"to move them to other shards, also give it `weight: 0` and run `ringside reshard` (beside remote shards, set `single_proxy: true`). "+
		"To do without them, stop the proxy and move the directory out of data_dir, or set another data_dir", errors.Join(failures...))
}

// listStoredShards returns the names of the shards that an engine has opened in dataDirectory. With an error it still returns
// those that it could find.
func listStoredShards(dataDirectory string) (names []string, err error) {
	entries, err := os.ReadDir(filepath.Clean(dataDirectory))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		name, isShard := parseDirectoryName(entry.Name())
		if !isShard {
			continue
		}
		_, statErr := os.Stat(filepath.Join(dataDirectory, entry.Name(), disk.LockName))
		if statErr == nil {
			names = append(names, name)
		} else if errors.Is(statErr, fs.ErrPermission) {
			err = errors.Join(err, statErr)
		}
	}
	return names, err
}

// parseDirectoryName is the inverse of directoryName. ok is false if no shard has that directory.
func parseDirectoryName(directory string) (shard string, ok bool) {
	shard, _ = url.PathUnescape(directory) // a failure gives "", whose directory is not a valid escape either
	return shard, directoryName(shard) == directory
}

// isLocked releases the lock at once, since holding it would fail the start of the directory's owner.
func isLocked(directory string) bool {
	lock, err := disk.OS{}.Lock(directory)
	if err == nil {
		lock.Close()
	}
	return errors.Is(err, disk.ErrLocked)
}

// isServedByRemoteShard reports whether cfg gives name to a Redis that was started on directory and has loaded keys,
// which is the documented way from embedded shards to Redis.
func isServedByRemoteShard(cfg *config.Config, name, directory string) bool {
	if len(cfg.Cluster) > 0 {
		return false
	}
	fleet, err := Open(cfg, Options{})
	if err != nil {
		return false
	}
	defer fleet.Close()
	index := slices.IndexFunc(fleet.Shards(), func(shard *Shard) bool { return shard.Name == name })
	if index < 0 {
		return false
	}
	conn, err := fleet.Shards()[index].Dial(context.Background(), DialOptions{})
	if err != nil {
		return false
	}
	defer conn.Close()
	setting, settingErr := conn.Do("CONFIG", "GET", "dir")
	keyCount, countErr := conn.Do("DBSIZE") // never 0 on a shard's directory, which has the placement record
	if settingErr != nil || countErr != nil || len(setting.Items) != 2 || keyCount.Int == 0 {
		return false
	}
	remoteInfo, remoteErr := os.Stat(setting.Items[1].Text())
	localInfo, localErr := os.Stat(directory)
	return remoteErr == nil && localErr == nil && os.SameFile(remoteInfo, localInfo)
}

func hasStoredUserKeys(directory string) (bool, error) {
	e, err := engine.OpenCopy(directory)
	if err != nil {
		return false, err
	}
	found := hasUserKeys(e)
	return found, e.Close()
}

func hasUserKeys(e *engine.Engine) bool {
	return e.HasKey(func(key []byte) bool { return !bytes.HasPrefix(key, []byte(ReservedPrefix)) })
}
