package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestReleasedDataDirectoryOpensWhole(t *testing.T) {
	t.Parallel()
	const fixtures = "../testdata/release-026bb3f/embedded"
	readFixture := func(t *testing.T, name string) string {
		t.Helper()
		text, err := os.ReadFile(filepath.Join(fixtures, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	var commands [][]string
	for line := range strings.Lines(readFixture(t, "commands.txt")) {
		words, _ := resp.SplitWords(nil, []byte(strings.TrimSpace(line)))
		var args []string
		for _, word := range words {
			args = append(args, string(word))
		}
		commands = append(commands, args)
	}
	for _, form := range []string{"log", "snapshot"} {
		t.Run(form, func(t *testing.T) {
			model := testserver.StartRingside(t, "engine").Client()
			runAll(t, model, commands)
			dataDirectory := t.TempDir()
			if err := os.CopyFS(dataDirectory, os.DirFS(filepath.Join(fixtures, form, "data"))); err != nil {
				t.Fatal(err)
			}
			p := testserver.StartProxy(t, readFixture(t, form+"/ringside.yaml"), "RINGSIDE_DATA_DIR="+dataDirectory)
			for range 2 { // the second time from what the first has made of the files
				c := p.Client()
				for _, db := range []string{"9", "0"} {
					model.Expect("OK", "SELECT", db)
					c.Expect("OK", "SELECT", db)
					difftest.Compare(t, difftest.Contents(c), difftest.Contents(model))
				}
				c.Expect("42", "FCALL", "answer", "1", "text")
				c.Close()
				p.Stop()
				p.Start()
			}
		})
	}
}

func TestReleasedProxyServesBesideCurrentOne(t *testing.T) {
	t.Parallel()
	programs := map[string]string{"released": testserver.ReleasedBinary(t), "current": testserver.Binary(t)}
	for _, versions := range [][]string{{"released", "current"}, {"current", "released"}} {
		t.Run(versions[0]+" creates the record", func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, "abcd")
			d.config = patient + d.shards("abc")
			d.addProxy(programs[versions[0]])
			compare := withVariedData(t, d.proxies[0].Client())
			firstLoad := startHistory(t, d.proxies)
			d.addProxy(programs[versions[1]])
			compare(d.proxies[1].Client())
			firstLoad.verify(d.proxies[0])
			c := d.proxies[1].Client()
			for n := range registerCount { // a history starts from missing keys
				c.Do("DEL", fmt.Sprint("register", n))
			}

			load := startHistory(t, d.proxies)
			// The proxies take turns, so each version reshards from a record that the other has written.
			for step, shards := range []string{"abcd", "Abcd", "bCd"} {
				d.edit(patient + d.shards(shards))
				runner := step % len(versions)
				for _, args := range [][]string{{"reshard", "--yes"}, {"check", "--full"}} {
					result := testserver.RunBinary(t, programs[versions[runner]], "", append(args, "-c", d.proxies[runner].ConfigFile)...)
					if result.ExitCode != 0 {
						t.Fatalf("%s of the %s version, with shards %s: %+v", args[0], versions[runner], shards, result)
					}
				}
				for _, proxy := range d.proxies {
					compare(proxy.Client())
				}
			}
			load.verify(d.proxies...)
			for _, emptied := range []string{"a", "c"} {
				d.servers[emptied].Client().Expect("[]", "KEYS", "[^_]*")
			}
		})
	}
}
