package proxy

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestRejectedReloadKeepsCertificate(t *testing.T) {
	t.Parallel()
	authority := testserver.NewAuthority(t)
	formatTLS := func(name string) string {
		pair := authority.Issue(name)
		return fmt.Sprintf("tls: {cert: %q, key: %q}\n", pair.CertFile, pair.KeyFile)
	}
	r := overEmbedded(t, formatTLS("old"))
	expectCertificate := func(expected string) {
		t.Helper()
		c := testserver.DialTLS(t, r.addr, authority.ClientConfig(""))
		c.Expect("PONG", "PING")
		if name := c.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName; name != expected {
			t.Errorf("the proxy presents certificate %q, expected %q", name, expected)
		}
	}
	rejected := formatTLS("new") + fmt.Sprintf("cluster: [%q]", "redis://"+testserver.FreeAddr(t))
	if err := r.Reload(r.parse(rejected, r.Config().DataDir)); err == nil {
		t.Fatal("the reload was accepted")
	}
	expectCertificate("old")
	r.reload(shardList("embedded", "embedded", "embedded") + formatTLS("new"))
	expectCertificate("new")
}

func TestRejectedReloadLeavesNoEmbeddedShardOpen(t *testing.T) {
	t.Parallel()
	r := startReady(t, shardList("embedded"))
	dataDirectory := r.Config().DataDir
	if err := os.WriteFile(filepath.Join(dataDirectory, "s2"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := r.Reload(r.parse(shardList("embedded", "embedded", "embedded"), dataDirectory)); err == nil {
		t.Fatal("the reload was accepted although the directory of s2 is a file")
	}
	e, err := engine.Open(engine.Options{Dir: filepath.Join(dataDirectory, "s1")})
	if err != nil {
		t.Fatal(err)
	}
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
}
