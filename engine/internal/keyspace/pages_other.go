//go:build !linux

package keyspace

// newPage returns pageSize bytes.
func newPage() []byte { return make([]byte, pageSize) }

// freePage leaves the page to the garbage collector.
func freePage([]byte) {}
