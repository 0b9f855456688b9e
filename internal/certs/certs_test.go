package certs

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func nameOf(config *tls.Config) string { return config.Certificates[0].Leaf.Subject.CommonName }

func TestFilesSavedOnWindows(t *testing.T) {
	pair := testserver.NewAuthority(t).Issue("server")
	for _, path := range []string{pair.CertFile, pair.KeyFile} {
		testserver.WriteFile(t, path, "\ufeff"+strings.ReplaceAll(read(t, path), "\n", "\r\n"))
	}
	source, err := Open(Files{Cert: pair.CertFile, Key: pair.KeyFile, CA: pair.CertFile}, nil)
	if err != nil || nameOf(source.Client("")) != "server" {
		t.Fatal(err)
	}
}

// A renewed key is often unreadable until a later chown, which changes neither its size nor its time.
func TestFilesThatFailedAreTriedAgain(t *testing.T) {
	authority := testserver.NewAuthority(t)
	pair, renewed := authority.Issue("old"), authority.Issue("new")
	var log bytes.Buffer
	source, err := Open(Files{Cert: pair.CertFile, Key: pair.KeyFile}, slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	key := read(t, renewed.KeyFile)
	testserver.WriteFile(t, pair.CertFile, read(t, renewed.CertFile))
	for _, step := range []struct{ key, want string }{{strings.ToLower(key), "old"}, {strings.ToLower(key), "old"}, {key, "new"}} {
		if err := os.Chtimes(testserver.WriteFile(t, pair.KeyFile, step.key), time.Time{}, time.Unix(1e9, 0)); err != nil {
			t.Fatal(err)
		}
		if got := nameOf(source.Client("")); got != step.want {
			t.Errorf("the %s certificate is in use, want the %s", got, step.want)
		}
	}
	if strings.Count(log.String(), "\n") != 1 {
		t.Errorf("want one warning, got %q", &log)
	}
}
