package keyspace

import "unsafe"

const chunkLength = 512

// array is a sequence that grows and shrinks at its end without ever copying more than one chunk.
// Only the first chunk moves, as it grows: push invalidates pointers to elements.
type array[T any] struct {
	chunks [][]T
	length uint32
	paged  bool // T has no pointers and a chunk of it fills a page, so later chunks come from newPage
}

func (a *array[T]) at(i uint32) *T { return &a.chunks[i/chunkLength][i%chunkLength] }

// push appends element and returns its index.
func (a *array[T]) push(element T) uint32 {
	i := a.length
	switch {
	case a.chunks == nil:
		a.chunks = [][]T{make([]T, 1)}
	case i < chunkLength && int(i) == len(a.chunks[0]):
		a.chunks[0] = append(make([]T, 0, 2*i), a.chunks[0]...)[:2*i]
	case int(i/chunkLength) < len(a.chunks):
	case a.paged:
		a.chunks = append(a.chunks, unsafe.Slice((*T)(unsafe.Pointer(&newPage()[0])), chunkLength))
	default:
		a.chunks = append(a.chunks, make([]T, chunkLength))
	}
	a.length++
	*a.at(i) = element
	return i
}

// truncate shortens the array to n elements, keeping at most one spare chunk.
func (a *array[T]) truncate(n uint32) {
	a.length = n
	for len(a.chunks) > 1 && (n == 0 || len(a.chunks) > int(n/chunkLength)+2) {
		if chunk := pop(&a.chunks); a.paged {
			freePage(unsafe.Slice((*byte)(unsafe.Pointer(&chunk[0])), pageSize))
		}
	}
}

// pop removes and returns the last element of a stack that is not empty.
func pop[T any](stack *[]T) T {
	var zero T
	last := len(*stack) - 1
	element := (*stack)[last]
	(*stack)[last] = zero
	*stack = (*stack)[:last]
	return element
}

// slots is an array whose elements keep their index, and whose freed places are used again.
type slots[T any] struct {
	array[T]
	vacant array[uint32]
}

func (s *slots[T]) add(element T) uint32 {
	if s.vacant.length == 0 {
		return s.push(element)
	}
	i := *s.vacant.at(s.vacant.length - 1)
	s.vacant.truncate(s.vacant.length - 1)
	*s.at(i) = element
	return i
}

func (s *slots[T]) remove(i uint32) {
	var zero T
	*s.at(i) = zero
	if s.vacant.push(i); s.live() == 0 {
		s.truncate(0)
		s.vacant.truncate(0)
	}
}

func (s *slots[T]) live() int { return int(s.length - s.vacant.length) }
