package netloop

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"testing/fstest"
	"time"
)

// echo returns whole lines, panics at the line "panic", and closes once the peer has ended.
type echo struct{ conn *Conn }

func (e echo) Received(input []byte) int {
	lines := input[:bytes.LastIndexByte(input, '\n')+1]
	if string(lines) == "panic\n" {
		panic("asked to")
	}
	if len(lines) >= LongFrame {
		e.conn.WritePiece(e.conn.Loop().Hold(lines))
	} else {
		e.conn.Write(lines)
	}
	if e.conn.Ended() {
		e.conn.CloseWhenDrained()
	}
	return len(lines)
}

func (echo) Closed(error) {}

func startLoop(t *testing.T) *Loop {
	loop, err := New(slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	go loop.Run()
	t.Cleanup(loop.Stop)
	return loop
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func startEcho(t *testing.T, address string, secure bool) (dial func() halfCloser) {
	listener, err := Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	var serverConfig, clientConfig *tls.Config
	if secure {
		source := httptest.NewTLSServer(nil)
		source.Close()
		serverConfig = &tls.Config{Certificates: source.TLS.Certificates}
		clientConfig = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
		clientConfig.RootCAs.AddCert(source.Certificate())
	}
	served := Serve(listener, serverConfig, []*Loop{startLoop(t), startLoop(t)}, func(_ int, c *Conn) Handler { return echo{c} })
	t.Cleanup(func() { served.Close() })
	return func() halfCloser {
		conn, err := net.Dial(listener.Addr().Network(), listener.Addr().String())
		if err == nil && secure {
			conn, err = ClientTLS(context.Background(), conn, clientConfig)
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		return conn.(halfCloser)
	}
}

func TestEveryByteComesBackInOrder(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	var sent []byte
	for _, size := range []int{1, smallSize - 1, smallSize, chunkSize, 10, readSize - 1, readSize + 1, 6 << 20, 3, readSize / 4} {
		line := make([]byte, size)
		_, _ = random.Read(line)
		sent = append(append(sent, bytes.ReplaceAll(line, []byte("\n"), []byte("."))...), '\n')
	}
	for name, dial := range map[string]func() halfCloser{
		"tcp":  startEcho(t, "127.0.0.1:0", false),
		"tls":  startEcho(t, "127.0.0.1:0", true),
		"unix": startEcho(t, "unix://"+filepath.Join(t.TempDir(), "s"), false),
	} {
		conn := dial()
		// Nothing is read until all is written, so the loop meets a full socket.
		if _, err := conn.Write(sent); err != nil || conn.CloseWrite() != nil {
			t.Fatal(name, err)
		}
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("%s: got %d of %d bytes, %v", name, len(got), len(sent), err)
		}
	}
}

func TestPanicClosesOneConnection(t *testing.T) {
	dial := startEcho(t, "127.0.0.1:0", false)
	conns := []halfCloser{dial(), dial(), dial()}
	for i, conn := range conns {
		line, want := "hello\n", "hello\n"
		if i == 0 {
			line, want = "panic\n", ""
		}
		_, _ = io.WriteString(conn, line)
		_ = conn.CloseWrite()
		if got, _ := io.ReadAll(conn); string(got) != want {
			t.Errorf("connection %d got %q", i, got)
		}
	}
}

func TestTimersFireInOrderUnlessStopped(t *testing.T) {
	loop, done := startLoop(t), make(chan []int)
	loop.Post(func() {
		var fired []int
		for _, n := range []int{3, 1, 2} {
			if timer := loop.After(time.Duration(n)*time.Millisecond, func() { fired = append(fired, n) }); n == 2 {
				timer.Stop()
			}
		}
		loop.After(4*time.Millisecond, func() { done <- fired })
	})
	if fired := <-done; !slices.Equal(fired, []int{1, 3}) {
		t.Error(fired)
	}
}

func TestOneCPUQuotaMeansOneWorker(t *testing.T) {
	for _, c := range []struct {
		files fstest.MapFS
		want  int
	}{
		{files: fstest.MapFS{"cpu.max": {Data: []byte("100000 100000\n")}}, want: 1},
		{files: fstest.MapFS{"cpu.max": {Data: []byte("25000 100000\n")}}, want: 1},
		{files: fstest.MapFS{"cpu.max": {Data: []byte("max 100000\n")}}, want: runtime.NumCPU()},
		{files: fstest.MapFS{"cpu/cpu.cfs_quota_us": {Data: []byte("350000\n")}, "cpu/cpu.cfs_period_us": {Data: []byte("100000\n")}}, want: 3},
	} {
		if got := cpuQuota(c.files); got != c.want {
			t.Errorf("%v: got %d, want %d", c.files, got, c.want)
		}
	}
}
