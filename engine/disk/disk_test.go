package disk

import (
	"errors"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestLockIsFreeOnceClosedWhileProcessesStart(t *testing.T) {
	testserver.KeepForking(t)
	dir := t.TempDir()
	for range 5000 {
		held, err := OS{}.Lock(dir)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := (OS{}).Lock(dir); !errors.Is(err, ErrLocked) {
			t.Fatalf("a second lock gave %v", err)
		}
		if err := held.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
