package testserver

import (
	"fmt"
	"testing"

	"github.com/tidwall/redcon"
)

func TestRedisSurvivesItsLifecycle(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]Options{
		"plain": {}, "unix": {Unix: true, Password: "p w"}, "tls": {TLS: NewAuthority(t)},
	} {
		t.Run(name, func(t *testing.T) {
			server := StartRedisWith(t, options)
			client := server.Client()
			client.Expect("OK", "SET", "k", "v")
			server.Freeze()
			client.Send("GET", "k")
			server.Thaw()
			client.ExpectNext("v")
			server.Restart()
			client.ExpectClosed()
			server.Client().Expect("nil", "GET", "k")
			if code := server.Stop(); code != 0 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}

func TestRelayHoldsRepliesAndCuts(t *testing.T) {
	t.Parallel()
	peer := StartPeer(t, func(redcon.Conn, []string) bool { return false })
	relay := StartRelay(t, peer.Addr)
	client := Dial(t, relay.Addr)
	relay.StallReplies()
	client.Send("ping")
	Eventually(t, "the request arrives", func() bool { return len(peer.Received()) == 1 })
	relay.Heal()
	client.ExpectNext("PONG")
	relay.Cut()
	client.ExpectClosed()
	if accepts(relay.Addr) {
		t.Error("a cut relay accepted a connection")
	}
	relay.Heal()
	Dial(t, relay.Addr).Expect("-ERR unknown...NOPE...", "nope")
}

func TestNutcrackerServes(t *testing.T) {
	t.Parallel()
	server, addr := StartRedis(t), FreeAddr(t)
	StartNutcracker(t, fmt.Sprintf("p:\n  listen: %s\n  redis: true\n  servers:\n   - %s:1\n", addr, server.Addr), addr)
	Dial(t, addr).Expect("OK", "SET", "k", "v")
	server.Client().Expect("v", "GET", "k")
}
