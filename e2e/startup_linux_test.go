package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestHealthCheckAnswersWhileEmbeddedShardsLoad(t *testing.T) {
	// Opening a FIFO blocks until it has a writer, which makes the load last for as long as the test needs.
	dataDirectory := t.TempDir()
	snapshot := filepath.Join(dataDirectory, "a", "dump.rdb")
	if err := os.Mkdir(filepath.Dir(snapshot), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mkfifo(snapshot, 0o600); err != nil {
		t.Fatal(err)
	}
	admin, probes := testserver.FreeAddr(t), testserver.FreeAddr(t)
	testserver.StartProxy(t, "shards: [a=embedded]\nadmin: "+admin+"\nprobes: "+probes+"\ndata_dir: "+dataDirectory)
	client := http.Client{Timeout: testserver.Patience}
	for _, address := range []string{admin, probes} {
		for path, expected := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
			response, err := client.Get("http://" + address + path)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			if response.StatusCode != expected {
				t.Errorf("%s gives %d, expected %d", path, response.StatusCode, expected)
			}
		}
	}
}
