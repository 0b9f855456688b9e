package config

import (
	"context"
	"crypto/sha256"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

const (
	watchInterval = time.Second
	// settleTime is how long a changed file must stay the same before it is
	// loaded, so that one caught half written is not.
	settleTime = 150 * time.Millisecond
)

// Watch loads the config again on SIGHUP, and whenever the contents of the file
// or of a secret's file have changed since current was loaded, and calls changed
// with the result. It returns when ctx ends. Reading contents, unlike watching an
// inode, also follows Kubernetes when it swaps a ConfigMap's symbolic links.
func Watch(ctx context.Context, current *Config, path string, flags *pflag.FlagSet, changed func(*Config, error)) {
	watch(ctx, watchInterval, current, path, flags, changed)
}

func watch(ctx context.Context, interval time.Duration, current *Config, path string, flags *pflag.FlagSet, changed func(*Config, error)) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()

	seen := current.sources
	reload := func() {
		cfg, tried, err := load(path, flags)
		seen = tried
		changed(cfg, err)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			reload()
		case <-ticker.C:
			if now := reread(seen); !slices.Equal(now, seen) {
				if time.Sleep(settleTime); slices.Equal(reread(seen), now) {
					reload()
				}
			}
		}
	}
}

// source is a file that a Config was read from, and a digest of its contents.
type source struct {
	path   string
	digest [sha256.Size]byte
}

func newSource(path string, text []byte) source { return source{path, sha256.Sum256(text)} }

type sources []source

// read is ReadFile, and notes the file even if it is missing, so that its arrival is seen.
// A pipe is not noted: reading it again would find it empty, or wait for ever.
func (files *sources) read(path string) ([]byte, error) {
	text, err := ReadFile(path)
	if info, statErr := os.Stat(path); statErr != nil || info.Mode().IsRegular() {
		*files = append(*files, newSource(path, text))
	}
	return text, err
}

// await notes a file that someone else reads, if it cannot be read yet.
func (files *sources) await(path string) {
	if path == "" {
		return
	}
	if file, err := os.Open(path); err != nil {
		*files = append(*files, newSource(path, nil))
	} else {
		file.Close()
	}
}

func reread(files sources) (now sources) {
	for _, s := range files {
		text, _ := ReadFile(s.path) // an unreadable file counts as changed, and loading it says why
		now = append(now, newSource(s.path, text))
	}
	return now
}
