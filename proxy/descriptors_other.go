//go:build !unix

package proxy

import "math"

func descriptorLimit() int { return math.MaxInt32 }
