package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestClusterSubscriberIsClosedInsteadOfRepeatingMessages(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a Cluster")
	}
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{})
	subscriber := startReady(t, fmt.Sprintf("cluster: [%q]\ntimeout: 20s", cluster.URL())).client()
	subscriber.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	nodes := slices.SortedFunc(slices.Values(cluster.Primaries), func(a, b *testserver.Redis) int { return cmp.Compare(a.Addr, b.Addr) })

	// The frozen nodes forward the message last, so the subscriber's messages come from the first.
	publishWithLag := func(message string, laggingNodes ...*testserver.Redis) {
		for _, node := range laggingNodes {
			node.Freeze()
		}
		nodes[0].Text("PUBLISH", "news", message)
		subscriber.ExpectNext("[message news " + message + "]")
	}
	publishWithLag("first", nodes[1], nodes[2])
	nodes[2].Kill()
	nodes[1].Thaw()
	publishWithLag("second", nodes[1])
	nodes[0].Kill()
	nodes[1].Thaw()
	subscriber.ExpectClosed()
}
