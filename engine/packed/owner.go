package packed

import "sync/atomic"

// An Owner marks the parts of a collection that it may change in place. Cloning gives both collections a new Owner
// and lets them share every part, so each copies a part when it first changes it, and a clone costs only an index.
type Owner uint64

var lastOwner atomic.Uint64

// NewOwner returns an Owner that no part has yet.
func NewOwner() Owner { return Owner(lastOwner.Add(1)) }
