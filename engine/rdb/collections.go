package rdb

import (
	"errors"
	"math"
	"strconv"
)

// Element is one member of a collection. Its slices are valid only during the
// call that receives it.
type Element struct {
	Member []byte  // or a hash's field
	Value  []byte  // hashes only
	Score  float64 // sorted sets only; never NaN
}

// The two kinds of node in a list of listpacks.
const (
	nodePlain  = 1
	nodePacked = 2
)

var (
	errFieldExpiry = unsupported("a hash with expiring fields")
	errScore       = errors.New("a score is not a number")
)

// ReadElements reads a list, set, sorted set or hash, passing each element to
// add. An error from add ends the reading.
func (r *Reader) ReadElements(add func(Element) error) error {
	switch r.valueType {
	case typeListZiplist:
		r.readPacked(openZiplist, KindList, add)
	case typeListZiplists:
		r.repeat(func() { r.readPacked(openZiplist, KindList, add) })
	case typeListListpacks:
		r.repeat(func() { r.readListNode(add) })
	case typeSetIntset:
		r.readPacked(openIntset, KindSet, add)
	case typeSetListpack:
		r.readPacked(openListpack, KindSet, add)
	case typeSortedSetZiplist:
		r.readPacked(openZiplist, KindSortedSet, add)
	case typeSortedSetListpack:
		r.readPacked(openListpack, KindSortedSet, add)
	case typeHashZipmap:
		r.readPacked(openZipmap, KindHash, add)
	case typeHashZiplist:
		r.readPacked(openZiplist, KindHash, add)
	case typeHashListpack:
		r.readPacked(openListpack, KindHash, add)
	case typeHashListpackTTL:
		r.millis()
		r.readPacked(openListpack, KindHash, add)
	case typeHashExpiry:
		r.millis()
		fallthrough
	default:
		r.repeat(func() { r.deliver(r.readPlainElement(), add) })
	}
	return r.err
}

func (r *Reader) deliver(element Element, add func(Element) error) {
	if math.IsNaN(element.Score) {
		r.fail(errScore)
	}
	if r.err == nil {
		r.fail(add(element))
	}
}

func (r *Reader) readListNode(add func(Element) error) {
	switch container := r.length(); container {
	case nodePlain:
		r.deliver(Element{Member: r.string()}, add)
	case nodePacked:
		r.readPacked(openListpack, KindList, add)
	default:
		r.failf("unknown kind of list node %d", container)
	}
}

// readPlainElement reads an element of a collection stored one by one. A hash
// keeps an encoding for expiring fields after the last of them is made
// persistent, so the refusal goes by the fields and not by the encoding.
func (r *Reader) readPlainElement() Element {
	if r.valueType == typeList || r.valueType == typeSet {
		return Element{Member: r.string()}
	}
	if r.valueType == typeHashExpiry && r.length() != 0 {
		r.fail(errFieldExpiry)
	}
	r.fieldCopy = append(r.fieldCopy[:0], r.string()...)
	element := Element{Member: r.fieldCopy}
	switch r.valueType {
	case typeSortedSet:
		element.Score = r.float()
	case typeSortedSetText:
		element.Score = r.textScore()
	case typeValkeyHashExpiry:
		r.fieldCopy = append(r.fieldCopy, r.string()...)
		element.Value = r.fieldCopy[len(element.Member):]
		if r.millis() != -1 {
			r.fail(errFieldExpiry)
		}
	default:
		element.Value = r.string()
	}
	return element
}

func (r *Reader) textScore() float64 {
	switch size := r.byte(); size {
	case 253:
		return math.NaN()
	case 254:
		return math.Inf(1)
	case 255:
		return math.Inf(-1)
	default:
		return parseScore(r.take(uint64(size)))
	}
}

func parseScore(text []byte) float64 {
	score, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return math.NaN()
	}
	return score
}

func (r *Reader) readPacked(open func([]byte) cursor, kind Kind, add func(Element) error) {
	r.cursor = open(r.string())
	c := &r.cursor
	for c.more() && r.err == nil {
		element := Element{Member: c.text(r.digits[0][:])}
		if kind == KindHash {
			element.Value = c.text(r.digits[1][:])
		}
		if kind == KindSortedSet {
			if score := c.next(); score.text != nil {
				element.Score = parseScore(score.text)
			} else {
				element.Score = float64(score.number)
			}
		}
		if r.valueType == typeHashListpackTTL && c.number() != 0 {
			r.fail(errFieldExpiry)
		}
		if !c.damaged {
			r.deliver(element, add)
		}
	}
	r.fail(c.close())
}
