package keyspace

// Walk visits each key that existed when it began exactly once, as it was then, while writes go on.
//
// Each walk has a stamp, which a record gets when it is visited or written. A record without it is visited by
// Step, or sooner by WillChange, whichever comes first.
type Walk struct {
	keys   *Keyspace
	visit  func(Entry)
	cursor uint64
	done   bool
}

// BeginWalk starts the only Walk of k. Visit must not change k.
func (k *Keyspace) BeginWalk(visit func(Entry)) *Walk {
	if k.abandonedWalks == stampCount-1 {
		// The next stamp is still on records that none of the abandoned walks reached.
		restamp := Walk{keys: k, visit: func(Entry) {}}
		for restamp.Step() {
		}
	}
	k.abandonedWalks++
	k.stamp += 1 << stampShift
	k.walk = &Walk{keys: k, visit: visit}
	return k.walk
}

// Step visits the unvisited keys of one bucket, and reports whether there are more buckets.
func (w *Walk) Step() bool {
	if !w.done {
		if w.cursor = w.keys.Scan(w.cursor, w.visitOnce); w.cursor == 0 {
			w.done, w.keys.abandonedWalks = true, 0
		}
	}
	return !w.done
}

// End ends the Walk, complete or not.
func (w *Walk) End() {
	if w.keys.walk = nil; w.keys.released {
		w.keys.Release()
	}
}

func (w *Walk) visitOnce(e Entry) {
	const flagBits = 1<<stampShift - 1
	if e.record[0]&^flagBits != w.keys.stamp {
		e.record[0] = e.record[0]&flagBits | w.keys.stamp
		w.visit(e)
	}
}

// WillChange must be called before changing the Value in e. The methods that write call it themselves.
func (k *Keyspace) WillChange(e Entry) {
	if k.walk != nil {
		k.walk.visitOnce(e)
	}
}
