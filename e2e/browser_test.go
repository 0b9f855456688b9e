package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// renderPage returns a page's DOM after its scripts have run.
func renderPage(t *testing.T, url string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testserver.Patience)
	defer cancel()
	dom, err := exec.CommandContext(ctx, os.Getenv("CHROMIUM"), "--headless", "--no-sandbox", "--user-data-dir="+testserver.ShortDir(t),
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--virtual-time-budget=2500", "--dump-dom", url).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(dom)
}

func TestDashboardInABrowser(t *testing.T) {
	if os.Getenv("CHROMIUM") == "" {
		t.Skip("set CHROMIUM to the browser's program")
	}
	o := startWithHostileKeys(t)
	dom := renderPage(t, "http://"+o.admin)
	expectMentions(t, dom, "<title>Ringside: ready</title>", "<circle", "<polyline", "2 / 2")
	for _, shown := range hostileKeys {
		expectMentions(t, dom, ">"+strings.NewReplacer("<", "&lt;", ">", "&gt;").Replace(shown)+"</code>")
	}

	foreign := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><body><script type="module">
			await fetch('http://%[1]s/api/bigkeys', {method: 'POST', mode: 'no-cors', body: '{}'}).catch(() => {});
			document.title = await fetch('http://%[1]s/api/status').then(() => 'read', () => 'blocked');
		</script>`, o.admin)
	}))
	defer foreign.Close()
	if expectMentions(t, renderPage(t, foreign.URL), "<title>blocked</title>"); o.calls("memory|usage") != 0 {
		t.Error("a foreign page has started a scan")
	}
}
