//go:build unix

package testserver

import (
	"os"
	"syscall"
	"testing"
)

func freezeSignal(testing.TB) os.Signal { return syscall.SIGSTOP }

func thawSignal(testing.TB) os.Signal { return syscall.SIGCONT }
