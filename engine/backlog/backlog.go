// Package backlog holds the recent end of a replication stream. All replicas
// read from the one copy, each at its own offset.
package backlog

const blockSize = 32 << 10

// Backlog is a window on a stream of bytes. It is not safe for concurrent use.
type Backlog struct {
	blocks     [][]byte // all full but the last
	spare      []byte
	start, end int64
}

// New returns an empty backlog for a stream that has had offset bytes so far.
func New(offset int64) *Backlog { return &Backlog{start: offset, end: offset} }

// Start returns the offset of the oldest byte held.
func (b *Backlog) Start() int64 { return b.start }

// End returns the length of the whole stream.
func (b *Backlog) End() int64 { return b.end }

// Append extends the stream, and reports whether that took a new block.
func (b *Backlog) Append(p []byte) (grew bool) {
	b.end += int64(len(p))
	for len(p) > 0 {
		if len(b.blocks) == 0 || len(b.blocks[len(b.blocks)-1]) == blockSize {
			if b.spare == nil {
				b.spare = make([]byte, 0, blockSize)
			}
			b.blocks, b.spare, grew = append(b.blocks, b.spare), nil, true
		}
		last := &b.blocks[len(b.blocks)-1]
		n := min(len(p), blockSize-len(*last))
		*last, p = append(*last, p[:n]...), p[n:]
	}
	return grew
}

// Trim frees the blocks that lie wholly before offset.
func (b *Backlog) Trim(offset int64) {
	for b.start+blockSize <= min(offset, b.end) {
		b.spare, b.blocks[0] = b.blocks[0][:0], nil
		b.blocks = b.blocks[1:]
		b.start += blockSize
	}
}

// Read appends up to limit bytes from offset, which lies from Start to End.
func (b *Backlog) Read(out []byte, offset int64, limit int) []byte {
	for stop := min(b.end, offset+int64(limit)); offset < stop; {
		block := b.blocks[(offset-b.start)/blockSize][(offset-b.start)%blockSize:]
		block = block[:min(int64(len(block)), stop-offset)]
		out = append(out, block...)
		offset += int64(len(block))
	}
	return out
}
