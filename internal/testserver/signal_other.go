//go:build !unix

package testserver

import (
	"os"
	"testing"
)

func freezeSignal(t testing.TB) os.Signal {
	t.Skip("this system cannot suspend a process")
	return nil
}

func thawSignal(t testing.TB) os.Signal { return freezeSignal(t) }
