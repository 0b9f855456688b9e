package netloop

import (
	"context"
	"crypto/tls"
	"io"
	"net"
)

// tlsConn is a TLS connection whose transport a loop can take over after the handshake.
type tlsConn struct {
	*tls.Conn
	transport *transport
}

// transport carries TLS records: over its net.Conn at first, and over the loop's stream once that is set.
type transport struct {
	net.Conn
	stream io.ReadWriter
}

func (t *transport) Read(p []byte) (int, error)  { return t.stream.Read(p) }
func (t *transport) Write(p []byte) (int, error) { return t.stream.Write(p) }

// unwrapTLS returns the connection that carries conn's TLS records, or conn itself if it has no TLS.
func unwrapTLS(conn net.Conn) net.Conn {
	if secure, isTLS := conn.(*tlsConn); isTLS {
		return secure.transport.Conn
	}
	return conn
}

// ClientTLS shakes hands over plain and returns a connection that can be used as it is, or passed to Adopt.
// It closes plain if it fails.
func ClientTLS(ctx context.Context, plain net.Conn, config *tls.Config) (net.Conn, error) {
	return handshake(ctx, plain, config, tls.Client)
}

func handshake(ctx context.Context, plain net.Conn, config *tls.Config, side func(net.Conn, *tls.Config) *tls.Conn) (net.Conn, error) {
	t := &transport{Conn: plain, stream: plain}
	conn := side(t, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, err
	}
	return &tlsConn{conn, t}, nil
}
