package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func readDeployed(t *testing.T, path string) []byte {
	text, err := os.ReadFile(filepath.Join("..", "deploy", path))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestThePackagedConfigIsValid(t *testing.T) {
	text := string(readDeployed(t, "debian/ringside.yaml"))
	uncommented := strings.NewReplacer("# shards:", "shards:", "#   -", "  -").Replace(text)
	for text, shards := range map[string]int{text: 4, uncommented: 2} {
		if cfg, err := config.Parse([]byte(text)); err != nil || len(cfg.Shards) != shards {
			t.Errorf("%v:\n%s", err, text)
		}
	}
}

func TestTheSidecarExampleServes(t *testing.T) {
	var configMap struct{ Data map[string]string }
	if err := yaml.Unmarshal(readDeployed(t, "kubernetes/sidecar.yaml"), &configMap); err != nil {
		t.Fatal(err)
	}
	dir, shards := testserver.ShortDir(t), testserver.StartShards(t, 2)
	for _, shard := range shards {
		shard.Text("CONFIG", "SET", "requirepass", "sesame")
	}
	testserver.WriteFile(t, filepath.Join(dir, "shard-password"), "sesame\n")
	o := &observed{t: t, admin: testserver.FreeAddr(t)}
	o.Ringside = testserver.StartProxy(t, strings.NewReplacer(
		"/etc/ringside/secrets", dir, ":9380", o.admin, "redis://redis-a:6379", shards[0].URL(), "redis://redis-b:6379", shards[1].URL(),
	).Replace(configMap.Data["ringside.yaml"]), "RINGSIDE_REQUIRE_SHARDS=true")
	o.Client().Expect("OK", "MSET", "a", "1", "b", "2", "c", "3", "d", "4")
	testserver.Eventually(t, "the probes say ready", func() bool { _, body := o.get("/readyz"); return body == "ok\n" })
}
