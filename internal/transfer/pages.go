package transfer

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// A page aims at pageBytes, and has at most pageElements elements.
const (
	pageBytes    = 256 << 10
	pageElements = 1000
)

// Source is a connection to the server that holds a value. It returns an error
// reply as a resp.ReplyError.
type Source interface {
	Do(args ...string) (resp.Value, error)
}

// Pager copies a value of any size in pages, so that neither server stalls and
// little is held in between. The copy is exact if nobody changes the value meanwhile.
type Pager struct {
	Source Source
	// From and To are the key's names at the source and at the destination.
	From, To []byte
	// StreamCounters is true if the destination is Redis 7.0 or later. Older
	// ones cannot be told a stream's counters.
	StreamCounters bool
	// Write runs a page's commands at the destination.
	Write func(commands [][][]byte) error

	count int
}

// Copy copies the value, which is of a Supported kind.
func (p *Pager) Copy(kind string) error {
	p.count = 16 // until the elements' size is known
	switch kind {
	case "string":
		return p.copyString()
	case "list":
		return p.copyByRank(kind, 1, "LRANGE")
	case "zset":
		return p.copyByRank(kind, 2, "ZRANGE", "WITHSCORES")
	case "set":
		return p.copyByCursor(kind, "SSCAN")
	case "hash":
		return p.copyByCursor(kind, "HSCAN")
	case "stream":
		return p.copyStream()
	}
	return fmt.Errorf("a value of type %q can be copied only with DUMP and RESTORE", kind)
}

// resize fits the next page to the size of the elements in the last.
func (p *Pager) resize(elements [][]byte) {
	size := 1
	for _, element := range elements {
		size += len(element)
	}
	p.count = max(1, min(p.count*pageBytes/size, 4*p.count, pageElements))
}

func (p *Pager) copyString() error {
	for offset := 0; ; offset += pageBytes {
		page, err := p.Source.Do("GETRANGE", string(p.From), strconv.Itoa(offset), strconv.Itoa(offset+pageBytes-1))
		if err == nil {
			err = p.Write([][][]byte{{[]byte("APPEND"), p.To, page.Bytes}})
		}
		if err != nil || len(page.Bytes) < pageBytes {
			return err
		}
	}
}

func (p *Pager) copyByRank(kind string, width int, name string, options ...string) error {
	for start := 0; ; {
		page, err := p.Source.Do(append([]string{name, string(p.From), strconv.Itoa(start), strconv.Itoa(start + p.count - 1)}, options...)...)
		elements := flatten(nil, page)
		if err == nil && len(elements) > 0 {
			err = p.Write(addElements(kind, p.To, elements))
		}
		if err != nil || len(elements) < p.count*width {
			return err
		}
		start += p.count
		p.resize(elements)
	}
}

func (p *Pager) copyByCursor(kind, name string) error {
	fieldsExpire := kind == "hash"
	for cursor := "0"; ; {
		page, err := p.Source.Do(name, string(p.From), cursor, "COUNT", strconv.Itoa(p.count))
		if err != nil {
			return err
		} else if len(page.Items) != 2 {
			return fmt.Errorf("%s: the reply is not a cursor and elements", name)
		}
		if elements := flatten(nil, page.Items[1]); len(elements) > 0 {
			commands := addElements(kind, p.To, elements)
			if fieldsExpire {
				expiries, err := p.fieldExpiries(elements)
				if err != nil && !inventory.Unknown(err) {
					return fmt.Errorf("HPTTL: %w", err)
				}
				commands, fieldsExpire = append(commands, expiries...), err == nil
			}
			if err := p.Write(commands); err != nil {
				return err
			}
			p.resize(elements)
		}
		if cursor = page.Items[0].Text(); cursor == "0" {
			return nil
		}
	}
}

// fieldExpiries returns the commands that expire a hash's fields. Servers
// before 7.4 do not know the question, and have no such fields.
func (p *Pager) fieldExpiries(pairs [][]byte) (commands [][][]byte, err error) {
	const before = 4
	args := []string{"HPTTL", string(p.From), "FIELDS", strconv.Itoa(len(pairs) / 2)}
	for pair := range slices.Chunk(pairs, 2) {
		args = append(args, string(pair[0]))
	}
	reply, err := p.Source.Do(args...)
	for i, ttl := range reply.Items {
		if ttl.Int >= 0 && before+i < len(args) {
			commands = append(commands, command("HPEXPIRE", p.To, strconv.FormatInt(ttl.Int, 10), "FIELDS", "1", args[before+i]))
		}
	}
	return commands, err
}
