package testserver

import (
	"net"
	"testing"
)

func TestAddressesAreFreeWhileProcessesStart(t *testing.T) {
	KeepForking(t)
	for range 500 {
		listener, err := net.Listen("tcp", FreeAddr(t))
		must(t, err)
		_ = listener.Close()
	}
}

func TestRelayIsCutAndHealedWhileProcessesStart(t *testing.T) {
	KeepForking(t)
	relay := StartRelay(t, FreeAddr(t))
	for range 500 {
		relay.Cut()
		if accepts(relay.Addr) {
			t.Fatal("a cut relay accepted a connection")
		}
		relay.Heal()
	}
}
