package backend

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// startFakeNode starts a node that claims every slot.
func startFakeNode(t *testing.T, state string) *testserver.Peer {
	var port atomic.Value
	node := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		switch {
		case args[0] != "CLUSTER":
			return false
		case args[1] == "SLOTS":
			conn.WriteRaw(fmt.Appendf(nil, "*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n+127.0.0.1\r\n+%s\r\n", port.Load()))
		default:
			conn.WriteBulkString("cluster_state:" + state + "\r\n")
		}
		return true
	})
	port.Store(testserver.Port(node.Addr))
	return node
}

func TestNodeThatIsCutOffFromTheMajorityDoesNotDecideTheTopology(t *testing.T) {
	deposed, promoted := startFakeNode(t, "fail"), startFakeNode(t, "ok")
	for seeds, expected := range map[string]string{deposed.URL() + ", " + promoted.URL(): promoted.Addr, deposed.URL(): deposed.Addr} {
		cfg, err := config.Parse([]byte("cluster: [" + seeds + "]"))
		if err != nil {
			t.Fatal(err)
		}
		fleet, err := Open(cfg, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if shards := fleet.Shards(); len(shards) != 1 || shards[0].Address() != expected {
			t.Errorf("with the seeds %s the first primary is %s, expected %s", seeds, shards[0].Address(), expected)
		}
		fleet.Close()
	}
}
