package backend

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestElectPrimary(t *testing.T) {
	live := func(address string, epoch int64) sentinelVote {
		return sentinelVote{address: address, epoch: epoch, isReachable: true}
	}
	lost := func(address string, epoch int64) sentinelVote { return sentinelVote{address: address, epoch: epoch} }
	for name, c := range map[string]struct {
		votes    sentinelVotes
		current  sentinelVote
		isDown   bool
		expected string
	}{
		"the leader of a failover knows first": {sentinelVotes{live("old", 4), live("new", 5), live("old", 4)}, live("old", 4), false, "new"},
		"the leader dies":                      {sentinelVotes{live("old", 4), lost("new", 5), live("old", 4)}, live("new", 5), false, "new"},
		"one is behind, and the primary down":  {sentinelVotes{live("old", 4), lost("new", 5), lost("new", 5)}, live("new", 5), true, "new"},
		"half are behind":                      {sentinelVotes{live("old", 4), lost("new", 5)}, live("new", 5), true, "new"},
		"one has lost its state":               {sentinelVotes{live("old", 0), {}, {}}, live("new", 5), true, "new"},
		"all are set up again":                 {sentinelVotes{live("other", 0), live("other", 0)}, live("new", 5), false, "other"},
		"most are set up again":                {sentinelVotes{live("other", 0), live("other", 0), lost("new", 5)}, live("new", 5), true, "other"},
		"epochs are denied":                    {sentinelVotes{live("old", 0), live("new", 0), live("new", 0)}, live("old", 0), false, "new"},
		"a tie":                                {sentinelVotes{live("host", 1), live("ip", 1)}, live("ip", 1), false, "ip"},
	} {
		if got := c.votes.electPrimary(c.current, c.isDown).address; got != c.expected {
			t.Errorf("%s: got %q, expected %q", name, got, c.expected)
		}
	}
}

// fakeSentinel denies SUBSCRIBE, as the user in Redis's manual does.
type fakeSentinel struct {
	*testserver.Peer
	vote atomic.Pointer[sentinelVote]
}

func startFakeSentinel(t *testing.T, vote sentinelVote) *fakeSentinel {
	s := new(fakeSentinel)
	s.vote.Store(&vote)
	s.Peer = testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		vote := s.vote.Load()
		switch {
		case args[0] != "SENTINEL":
			conn.WriteError("NOPERM")
		case args[1] == "MASTER":
			flags := "master"
			if vote.isFailingOver {
				flags += ",failover_in_progress"
			}
			conn.WriteAny([]string{"config-epoch", fmt.Sprint(vote.epoch), "num-slaves", fmt.Sprint(vote.replicaCount), "flags", flags})
		default:
			conn.WriteAny(strings.Split(vote.address, ":"))
		}
		return true
	})
	return s
}

func openSentinelShard(t *testing.T, options Options, addresses ...string) *Shard {
	t.Helper()
	cfg, err := config.Parse([]byte("timeout: 20s\nshards: ['redis+sentinel://" + strings.Join(addresses, ",") + "/m']"))
	if err != nil {
		t.Fatal(err)
	}
	fleet, err := Open(cfg, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { fleet.Close() })
	return fleet.Shards()[0]
}

func dialShard(t *testing.T, shard *Shard) *Conn {
	t.Helper()
	conn, err := shard.Dial(t.Context(), DialOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestPolledSentinelEndsTheConnectionsToTheFormerPrimary(t *testing.T) {
	former, promoted := testserver.StartRedis(t), testserver.StartRedis(t)
	sentinel := startFakeSentinel(t, sentinelVote{address: former.Addr})
	shard := openSentinelShard(t, Options{Serving: true}, sentinel.Addr)
	subscriber := dialShard(t, shard)
	if _, err := subscriber.Do("SUBSCRIBE", "news"); err != nil {
		t.Fatal(err)
	}
	sentinel.vote.Store(&sentinelVote{address: promoted.Addr, epoch: 1})
	if _, err := subscriber.Receive(); !errors.Is(err, ErrPrimaryChanged) {
		t.Errorf("the subscriber got %v", err)
	}
	if runID := dialShard(t, shard).RunID(); runID != promoted.Info("run_id") {
		t.Errorf("a new connection reached the server %q", runID)
	}
}

func TestMinorityOfSentinelsIsBelievedOnlyIfNoReplicaIsMissing(t *testing.T) {
	primary := testserver.StartRedis(t)
	replica := primary.StartReplica()
	testserver.Eventually(t, "the replica is online", func() bool { return strings.Contains(primary.Info("slave0"), "online") })
	addresses := []string{testserver.FreeAddr(t), testserver.FreeAddr(t), startFakeSentinel(t, sentinelVote{address: primary.Addr, replicaCount: 1}).Addr}
	dialShard(t, openSentinelShard(t, Options{}, addresses...))

	replica.Text("REPLICAOF", "NO", "ONE")
	testserver.Eventually(t, "the replica has left", func() bool { return primary.Info("connected_slaves") == "0" })
	if _, err := openSentinelShard(t, Options{}, addresses...).Dial(t.Context(), DialOptions{}); !strings.Contains(fmt.Sprint(err), "only 1 of the 3 Sentinels") {
		t.Errorf("got %v", err)
	}
}

func TestConfirmPrimaryAsksTheSentinelsAgain(t *testing.T) {
	former, promoted := testserver.StartRedis(t), testserver.StartRedis(t)
	sentinel := startFakeSentinel(t, sentinelVote{address: former.Addr})
	shard := openSentinelShard(t, Options{}, sentinel.Addr)
	conn := dialShard(t, shard)
	for _, c := range []struct {
		vote     sentinelVote
		expected string
	}{
		{sentinelVote{address: former.Addr}, "<nil>"},
		{sentinelVote{address: former.Addr, isFailingOver: true}, "failover in progress"},
		{sentinelVote{address: promoted.Addr, epoch: 1}, ErrPrimaryChanged.Error()},
	} {
		sentinel.vote.Store(&c.vote)
		fresh, err := shard.ConfirmPrimary(t.Context(), conn)
		if err == nil {
			fresh.Close()
		}
		if !strings.Contains(fmt.Sprint(err), c.expected) {
			t.Errorf("with %+v: got %v, expected %s", c.vote, err, c.expected)
		}
	}
}

func TestDialOvertakenByAChangeOfPrimaryDoesNotUndoIt(t *testing.T) {
	tracker := newPrimaryTracker()
	first, _ := tracker.observeServer(tracker.getTerm(), "former")
	second, hasChanged := tracker.observeServer(first, "promoted")
	if late, _ := tracker.observeServer(first, "former"); late != nil || !hasChanged || tracker.getTerm() != second || first.ctx.Err() == nil {
		t.Errorf("the late dial got the term %v; the change was seen: %t", late, hasChanged)
	}
}
