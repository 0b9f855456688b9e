package engine

import (
	"errors"

	"github.com/ringside-proxy/ringside/engine/bloom"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var bloomCommands = map[string]handlerFunc{
	"bf.reserve": bloomReserveCommand,
	"bf.add":     bloomAddCommand(false),
	"bf.madd":    bloomAddCommand(true),
	"bf.exists":  bloomExistsCommand(false),
	"bf.mexists": bloomExistsCommand(true),
	"bf.card":    bloomCardCommand,
	"bf.info":    bloomInfoCommand,
}

func bloomReserveCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	options := bloom.DefaultOptions
	options.ErrorRate = p.floatOr("ERR bad error rate")
	p.require(options.ErrorRate > 0 && options.ErrorRate < 1, "ERR error rate must be in the range (0.000000, 1.000000)")
	options.Capacity = p.int64Or("ERR bad capacity")
	p.require(options.Capacity >= 1 && options.Capacity <= bloom.MaxCapacity, "ERR capacity must be in the range [1, 1073741824]")
	var fixedSize, expands bool
	for p.more() {
		if p.either("expansion", "nonscaling") {
			fixedSize = true
			continue
		}
		p.require(len(p.rest) > 0, "ERR no expansion")
		options.Expansion = p.int64Or("ERR bad expansion")
		p.require(options.Expansion >= 0 && options.Expansion <= bloom.MaxExpansion, "ERR expansion must be in the range [0, 32768]")
		expands = options.Expansion > 0
	}
	if p.require(!fixedSize || !expands, "ERR nonscaling filters cannot expand"); p.err != nil {
		return p.err
	}
	if fixedSize {
		options.Expansion = 0
	}
	_, found, err := change(s, args[1], noBloom)
	if err != nil {
		return err
	} else if found.Exists() {
		return failure("ERR item exists")
	}
	if _, _, err = s.createFilter(args[1], options); err == nil {
		s.modified(args[1], eventModule, "bf.reserve")
		s.ok()
	}
	return err
}

func (s *Session) createFilter(key []byte, options bloom.Options) (bloomValue, entry, error) {
	filter, err := bloom.New(options)
	if err != nil {
		return noBloom, entry{}, bloomError(err)
	}
	return bloomValue{filter}, s.putValue(entry{}, key, bloomValue{filter}, 0), nil
}

func bloomError(err error) error {
	if errors.Is(err, bloom.ErrTooLarge) {
		return failure("ERR the filter would exceed 512 MiB; ask for a smaller capacity or a larger error rate")
	}
	return failure("ERR " + err.Error())
}

func bloomAddCommand(several bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		filter, found, err := change(s, args[1], noBloom)
		if !found.Exists() {
			filter, found, err = s.createFilter(args[1], bloom.DefaultOptions)
		}
		if err != nil {
			return err
		}
		at, replies, changed := s.beginLength(), 0, false
		for _, item := range args[2:] {
			replies++
			added, err := filter.Add(item)
			if err != nil {
				s.fail(bloomError(err))
				break
			}
			s.out, changed = s.protocol.AppendBool(s.out, added), changed || added
		}
		if several {
			s.endArray(at, replies)
		}
		if changed {
			s.updated(args[1], found, eventModule, "bf.add")
		}
		return nil
	}
}

func bloomExistsCommand(several bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		filter, _ := read(s, args[1], noBloom) // as in Redis, a key of another type holds no item
		if several {
			s.array(len(args) - 2)
		}
		for _, item := range args[2:] {
			s.out = s.protocol.AppendBool(s.out, filter != noBloom && filter.Contains(item))
		}
		return nil
	}
}

func bloomCardCommand(s *Session, args [][]byte) error {
	filter, err := read(s, args[1], noBloom)
	if filter != noBloom {
		s.int64(filter.Info().Items)
	} else if err == nil {
		s.int(0)
	}
	return err
}

func bloomInfoCommand(s *Session, args [][]byte) error {
	if len(args) > 3 {
		return arityError(args)
	}
	filter, err := read(s, args[1], noBloom)
	if err != nil {
		return err
	} else if filter == noBloom {
		return failure("ERR not found")
	}
	info := filter.Info()
	all, at, count := len(args) == 2, s.beginLength(), 0
	for _, field := range []struct {
		option, title string
		value         int64
	}{
		{"capacity", "Capacity", info.Capacity}, {"size", "Size", int64(filter.Size())}, {"filters", "Number of filters", info.Layers},
		{"items", "Number of items inserted", info.Items}, {"expansion", "Expansion rate", info.Expansion},
	} {
		if !all && !command.Is(args[2], field.option) {
			continue
		}
		if count++; all || s.protocol == resp.RESP3 {
			s.status(field.title)
		}
		if field.option == "expansion" && field.value == 0 {
			s.null()
		} else {
			s.int64(field.value)
		}
	}
	switch {
	case count == 0:
		return failure("ERR Invalid information value")
	case all || s.protocol == resp.RESP3:
		s.endMap(at, count)
	default:
		s.endArray(at, count)
	}
	return nil
}
