package keyspace

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pagesPerMapping = 1024
	warmPagesKept   = 32
	trimDelay       = 500 * time.Millisecond
)

// pool holds the process's unused pages. They lie outside Go's heap, where live data would raise the collector's
// target and so let as much garbage again pile up. Mappings are never removed, so a stale slice cannot fault.
var pool struct {
	sync.Mutex
	warm     [][]byte // still resident
	cold     [][]byte // never touched, or given back to the kernel
	trimming bool
}

// newPage returns pageSize bytes of any content.
func newPage() []byte {
	pool.Lock()
	defer pool.Unlock()
	if len(pool.warm) > 0 {
		return pop(&pool.warm)
	}
	if len(pool.cold) == 0 {
		const size = pagesPerMapping * pageSize
		mapping, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			mapping = make([]byte, size)
		}
		for end := size; end > 0; end -= pageSize {
			pool.cold = append(pool.cold, mapping[end-pageSize:end:end])
		}
	}
	return pop(&pool.cold)
}

// freePage takes back a page from newPage.
func freePage(page []byte) {
	pool.Lock()
	defer pool.Unlock()
	pool.warm = append(pool.warm, page)
	// The kernel rounds a length up to its own page size, which would wipe a neighbour if that were the larger.
	if len(pool.warm) > warmPagesKept && !pool.trimming && os.Getpagesize() <= pageSize {
		pool.trimming = true
		time.AfterFunc(trimDelay, trimPool)
	}
}

func trimPool() {
	pool.Lock()
	defer pool.Unlock()
	for len(pool.warm) > warmPagesKept {
		page := pop(&pool.warm)
		pool.Unlock()
		_ = unix.Madvise(page, unix.MADV_DONTNEED) // on failure the page merely stays resident
		pool.Lock()
		pool.cold = append(pool.cold, page)
	}
	pool.trimming = false
}
