//go:build !linux && !darwin

package netloop

import "errors"

func getSendQueueLength(int) (int, error) { return 0, errors.ErrUnsupported }
