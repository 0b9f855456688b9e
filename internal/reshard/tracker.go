package reshard

import (
	"context"
	"errors"
	"fmt"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var errFlushed = errors.New("a database was flushed during the copy")

// tracker hears which keys change on a shard. The server queues the names until
// they are asked for.
type tracker struct{ conn *backend.Conn }

// track starts to listen for every key, or only for flushes.
func track(ctx context.Context, shard *backend.Shard, everyKey bool) (*tracker, error) {
	conn, err := inventory.Dial(ctx, shard, backend.DialOptions{Protocol: resp.RESP3})
	if err != nil {
		return nil, err
	}
	args := []string{"CLIENT", "TRACKING", "ON", "BCAST"}
	if !everyKey {
		args = append(args, "PREFIX", placement.RecordKey)
	}
	if _, err := conn.Do(args...); err != nil {
		conn.Close()
		return nil, fmt.Errorf("CLIENT TRACKING: %w", err)
	}
	return &tracker{conn}, nil
}

// poll reports the keys that have changed, in any database. Redis sends the
// names at the end of its turn, after the replies, so only a second poll is sure
// to cover every write that came before the first.
func (t *tracker) poll(changed func(key []byte)) error {
	for t.conn.Send("PING"); ; {
		message, err := t.conn.Receive()
		switch {
		case err != nil || message.Kind != resp.Push:
			return err
		case len(message.Items) != 2 || message.Items[0].Text() != "invalidate":
		case message.Items[1].IsNull():
			return errFlushed
		default:
			for _, key := range message.Items[1].Items {
				if !inventory.Reserved(key.Bytes) {
					changed(key.Bytes)
				}
			}
		}
	}
}
