package backlog

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestAgainstTheWholeStream(t *testing.T) {
	const first = 1000
	source := rand.NewChaCha8([32]byte{})
	random, b, stream := rand.New(source), New(first), make([]byte, first)
	for range 500 {
		piece := make([]byte, random.IntN(1<<random.IntN(18)))
		_, _ = source.Read(piece)
		b.Append(piece)
		stream = append(stream, piece...)
		keep := b.End() - random.Int64N(200_000)
		before := b.Start()
		if b.Trim(keep); b.End() != int64(len(stream)) || b.Start() > max(keep, before) || b.Start()+blockSize <= keep {
			t.Fatalf("holds %d to %d after trimming to %d", b.Start(), b.End(), keep)
		}
		from, limit := b.Start()+random.Int64N(b.End()-b.Start()+1), random.IntN(100_000)
		if !bytes.Equal(b.Read(nil, from, limit), stream[from:min(int(from)+limit, len(stream))]) {
			t.Fatalf("wrong bytes from %d", from)
		}
	}
}
