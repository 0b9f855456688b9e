package engine

import (
	"bytes"

	"github.com/ringside-proxy/ringside/engine/hll"
)

var hyperLogLogCommands = map[string]handlerFunc{
	"pfadd":   pfaddCommand,
	"pfcount": pfcountCommand,
	"pfmerge": pfmergeCommand,
	"pfdebug": pfdebugCommand,
}

const errCorruptCounter = failure("INVALIDOBJ Corrupted HLL object detected")

// counterIn returns the counter that a key holds, or a new one if it is missing.
func (s *Session) counterIn(found entry) (hll.Counter, error) {
	if !found.Exists() {
		return hll.New(), nil
	}
	data, err := s.stringIn(found)
	if err == nil && !hll.Counter(data).Valid() {
		err = failure("WRONGTYPE Key is not a valid HyperLogLog string value.")
	}
	return data, err
}

// editCounter lets edit change a key's counter, or a new one. A dense counter is changed in place.
func (s *Session) editCounter(key []byte, edit func(hll.Counter) (hll.Counter, bool, error)) (changed bool, _ error) {
	found := s.findToWrite(key)
	counter, err := s.counterIn(found)
	if err != nil {
		return false, err
	}
	inPlace := found.Exists() && counter.Dense()
	if inPlace {
		counter = s.editString(found, key, 0)
	} else {
		counter = append(s.engine.scratch, counter...)
		s.engine.scratch = reuse(counter)
	}
	if counter, changed, err = edit(counter); err != nil {
		return false, errCorruptCounter
	}
	if !found.Exists() {
		s.putString(found, key, counter, 0)
	} else if changed && !inPlace {
		s.putString(found, key, counter, found.ExpireAt())
	}
	return changed || !found.Exists(), nil
}

func pfaddCommand(s *Session, args [][]byte) error {
	changed, err := s.editCounter(args[1], func(counter hll.Counter) (_ hll.Counter, changed bool, err error) {
		for i := 2; i < len(args) && err == nil; i++ {
			var raised bool
			counter, raised, err = counter.Add(args[i], s.engine.config.hllSparse)
			changed = changed || raised
		}
		return counter, changed, err
	})
	if err != nil {
		return err
	}
	if changed {
		s.modified(args[1], eventString, "pfadd")
	}
	s.flag(changed)
	return nil
}

// mergeCounters returns the union of the keys' counters, and whether any is dense.
func (s *Session) mergeCounters(keys [][]byte) (_ *hll.Registers, dense bool, _ error) {
	registers := new(hll.Registers)
	for _, key := range keys {
		counter, err := s.counterIn(s.find(key))
		if err != nil {
			return nil, false, err
		}
		if dense = dense || counter.Dense(); registers.Merge(counter) != nil {
			return nil, false, errCorruptCounter
		}
	}
	return registers, dense, nil
}

func pfcountCommand(s *Session, args [][]byte) error {
	if len(args) == 2 {
		found := s.find(args[1])
		counter, err := s.counterIn(found)
		if err != nil {
			return err
		}
		count, cached := counter.Cached()
		if !found.Exists() {
			count, cached = 0, true
		}
		if cached {
			s.int64(int64(count))
			return nil
		}
		// The count is cached in the value, which is a write, so where writes are not allowed it is not.
		if s.origin.replays() || s.engine.mayRemoveKeys() && s.admitWrite(0) == nil {
			if count, err = hll.Counter(s.editString(found, args[1], 0)).Refresh(); err != nil {
				return errCorruptCounter
			}
			s.modified(args[1], 0, "")
			s.int64(int64(count))
			return nil
		}
	}
	registers, _, err := s.mergeCounters(args[1:])
	if err == nil {
		s.int64(int64(registers.Count()))
	}
	return err
}

func pfmergeCommand(s *Session, args [][]byte) error {
	registers, dense, err := s.mergeCounters(args[1:])
	if err != nil {
		return err
	}
	_, err = s.editCounter(args[1], func(counter hll.Counter) (_ hll.Counter, _ bool, err error) {
		if dense {
			counter, err = counter.ToDense()
		}
		if err == nil {
			counter, err = counter.Include(registers, s.engine.config.hllSparse)
		}
		return counter, true, err
	})
	if err == nil {
		s.modified(args[1], eventString, "pfadd")
		s.ok()
	}
	return err
}

func pfdebugCommand(s *Session, args [][]byte) error {
	found := s.findToWrite(args[2])
	if !found.Exists() {
		return failure("ERR The specified key does not exist")
	}
	counter, err := s.counterIn(found)
	if err != nil {
		return err
	}
	switch word := string(bytes.ToLower(args[1])); word {
	case "encoding":
		s.status(nameOf([]choice[bool]{{"dense", true}, {"sparse", false}}, counter.Dense()))
	case "decode":
		if counter.Dense() {
			return failure("ERR HLL encoding is not sparse")
		}
		s.text(counter.DescribeRuns())
	case "getreg", "todense":
		registers, _, err := s.mergeCounters(args[2:])
		if err != nil {
			return err
		}
		converts := !counter.Dense()
		if converts {
			dense, _ := counter.ToDense() // merging has shown that it is sound
			s.putString(found, args[2], dense, found.ExpireAt())
			s.modified(args[2], 0, "")
		}
		if word == "todense" {
			s.flag(converts)
			return nil
		}
		s.array(len(registers))
		for _, register := range registers {
			s.int(int(register))
		}
	default:
		return failuref("ERR Unknown PFDEBUG subcommand '%s'", args[1])
	}
	return nil
}
