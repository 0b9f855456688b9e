package engine

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/engine/rdb"
	"github.com/ringside-proxy/ringside/internal/difftest"
)

// Each directory under formats was written by the server that it is named after, given the lines of commands.txt that
// it knows. Never write one anew: they prove that today's engine opens yesterday's files.
var formats = filepath.Join("..", "testdata", "engine")

func readFormat(t testing.TB, name ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(append([]string{formats}, name...)...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestStoredFilesStillOpen(t *testing.T) {
	for server, lacks := range map[string][]string{
		"ringside-1": nil, "redis-2.8": {"X", "FUNCTION", "BF."}, "redis-5.0": {"FUNCTION", "BF."},
		"redis-7.0": {"BF."}, "redis-7.2": {"BF."}, "redis-8.8": {"BF."}, "valkey-9.1": {"BF."},
	} {
		model := connect(t, open(t, Options{}))
		for line := range strings.Lines(string(readFormat(t, "commands.txt"))) {
			if !slices.ContainsFunc(lacks, func(prefix string) bool { return strings.HasPrefix(line, prefix) }) {
				model.run(line)
			}
		}
		for _, form := range []string{"snapshot", "log"} {
			t.Run(server+"/"+form, func(t *testing.T) {
				dir := t.TempDir()
				if err := os.CopyFS(dir, os.DirFS(filepath.Join(formats, server, form))); err != nil {
					t.Fatal(err)
				}
				for range 2 { // the second time from what the first has made of the files
					loaded := connect(t, open(t, Options{Dir: dir}))
					for _, db := range []string{"SELECT 0", "SELECT 9"} {
						model.run(db)
						loaded.run(db + "\nFUNCTION LIST WITHCODE => " + strings.ReplaceAll(model.do("FUNCTION LIST WITHCODE"), "\n", "..."))
						difftest.Compare(t, difftest.Contents(loaded), difftest.Contents(model))
					}
					closeEngine(t, loaded.engine)
				}
			})
		}
	}
}

func TestForeignDataIsRefusedByName(t *testing.T) {
	for name, want := range map[string]string{
		"redis-field-expiry.rdb": `key "session": a hash with expiring fields`, "valkey-field-expiry.rdb": `key "session": a hash with expiring fields`,
		"redis-array.rdb": `key "cells": an array`, "redis-database-20.rdb": "database 20",
	} {
		_, err := Open(onDisk(diskWith(t, map[string]string{filepath.Join("data", snapshotName): string(readFormat(t, "refused", name))})))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// FuzzSnapshot checks that no file makes the reader panic or take memory out of proportion to its size, and that
// whatever is accepted can be written and read again.
func FuzzSnapshot(f *testing.F) {
	paths, _ := filepath.Glob(filepath.Join(formats, "*", "snapshot", snapshotName))
	for _, path := range paths {
		file := readFormat(f, filepath.Base(filepath.Dir(filepath.Dir(path))), "snapshot", snapshotName)
		f.Add(file[:len(file)-8])
	}
	f.Add([]byte("REDIS0010\xfe\x00\xfb\x80\x7f\xff\xff\xff\x00\x00\x01k\xc3\x02\x80\x7f\xff\xff\xff\x00a\xff"))
	f.Add([]byte("REDIS0003\x09\x01h\x07\x01\x01f\x01\x00v\xff\xff")) // a zipmap
	f.Fuzz(func(t *testing.T, file []byte) {
		const expansion, allowance = 1000, 8 << 20 // LZF alone can expand 88 times
		e := open(t, Options{})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		e.mu.Lock()
		err := e.loadSnapshot(rdb.NewReader(bytes.NewReader(append(file[:len(file):len(file)], make([]byte, 8)...))), 0) // no checksum
		snapshot, used := e.beginSnapshot(), e.usedMemory()
		e.mu.Unlock()
		if runtime.ReadMemStats(&after); len(e.scripting.libraries) == 0 && !errors.As(err, new(failure)) &&
			after.TotalAlloc-before.TotalAlloc+uint64(used) > uint64(allowance+expansion*len(file)) {
			t.Fatalf("%d bytes took %d of memory", len(file), after.TotalAlloc-before.TotalAlloc+uint64(used))
		}
		var written bytes.Buffer
		if err := errors.Join(snapshot.writeTo(&written), open(t, Options{}).loadSnapshot(rdb.NewReader(&written), 0)); err != nil {
			t.Fatal(err)
		}
	})
}
