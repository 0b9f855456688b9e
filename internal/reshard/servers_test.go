package reshard

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
	"github.com/ringside-proxy/ringside/ring"
)

func TestServersAreToldApartByTheirClients(t *testing.T) {
	server := testserver.StartRedis(t)
	info := "run_id:" + server.Info("run_id") + "\r\n"
	clone := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		if args[0] == "INFO" {
			conn.WriteBulkString(info)
		}
		return args[0] == "INFO"
	})
	servers, err := FindServers(visit(t, "a="+server.URL(), "clone="+clone.URL(), "b="+server.URL()+"/1"))
	if got := fmt.Sprint(servers.numbers()); err != nil || got != "map[a:1 b:1 clone:2]" || servers.Twins() != nil {
		t.Errorf("got %s, error %v", got, err)
	}
}

func TestTheHoldCostsAServerNoMoreThanItsDatabases(t *testing.T) {
	const databases = 16
	server := testserver.StartRedis(t)
	var shards []string
	spec := ring.Spec{Scheme: ring.DefaultScheme}
	for db := range databases {
		name := fmt.Sprint(strings.Repeat("long", 50), db)
		shards, spec.Shards = append(shards, fmt.Sprint(name, "=", server.URL(), "/", db)), append(spec.Shards, ring.Shard{Name: name, Weight: 1})
	}
	fewer := spec
	fewer.Shards = spec.Shards[1:]
	copying := placement.Record{Deployment: placement.NewID(), Epoch: 9, Phase: placement.Copy, Current: spec, Other: &fewer}.Stamped()
	switched := placement.Record{Deployment: copying.Deployment, Epoch: 10, Phase: placement.Switch, Current: fewer, Other: &spec}.Stamped()
	var links []*link
	for _, site := range visit(t, shards...) {
		links = append(links, &link{shard: site.Shard, conn: site.Conn})
		if err := links[len(links)-1].write(placement.Header{}, copying); err != nil {
			t.Fatal(err)
		}
	}
	stale, current := server.Client(), server.Client()
	stale.Expect("OK", "CLIENT", "SETNAME", copying.Header(spec.Shards[7].Name).ClientName("").String())
	current.Expect("OK", "CLIENT", "SETNAME", switched.Header(spec.Shards[7].Name).ClientName("").String())

	current.Expect("OK", "CONFIG", "RESETSTAT")
	for _, l := range links {
		if err := l.write(l.header, switched); err != nil {
			t.Fatal(err)
		}
	}
	if closed, err := fenceServer(t.Context(), links, time.Now()); closed != 1 || err != nil {
		t.Errorf("closed %d, error %v", closed, err)
	}
	stale.ExpectClosed()
	current.Expect("PONG", "PING")
	record := switched.Encode(spec.Shards[0].Name)
	sent, _ := strconv.Atoi(server.Info("total_net_input_bytes"))
	if lists := server.Info("cmdstat_client|list"); !strings.HasPrefix(lists, "calls=1,") || sent > databases*len(record)/4 {
		t.Errorf("CLIENT LIST has %s; %d bytes were sent for records of %d", lists, sent, len(record))
	}
	current.Expect(record, "GET", placement.RecordKey)
}

func TestLiveReshardNeedsCompleteTracking(t *testing.T) {
	old := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		if args[0] == "INFO" {
			conn.WriteBulkString("redis_version:6.0.6\r\n")
		}
		return args[0] == "INFO"
	})
	var p planner
	if err := p.checkLive(t.Context(), visit(t, old.URL())[0]); err != nil || !strings.Contains(fmt.Sprint(p.plan.Obstacle(true)), "needs 6.0.7") {
		t.Errorf("found %v, error %v", p.plan.Findings, err)
	}
}
