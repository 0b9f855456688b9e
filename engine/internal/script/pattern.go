package script

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// matcher matches Lua's patterns (section 5.4.1 of the Lua 5.1 manual) by backtracking. That can take exponential
// time, so every step is charged to the script.
type matcher struct {
	vm            *VM
	state         *lua.LState
	text, pattern string
	anchored      bool
	captures      []capture
	depth         int
}

type capture struct{ start, end int }

const (
	noMatch = -1
	// Values of capture.end.
	stillOpen    = -1
	positionOnly = -2

	maxCaptures     = 32
	maxPatternDepth = 2000
)

func (vm *VM) newMatcher(state *lua.LState) *matcher {
	return &matcher{vm: vm, state: state, text: checkString(state, 1), pattern: checkString(state, 2)}
}

// search returns the first match at or after from.
func (m *matcher) search(from int) (start, end int) {
	for start = from; start <= len(m.text); start++ {
		m.captures, m.depth = m.captures[:0], 0
		if end = m.match(start, m.pattern); end != noMatch || m.anchored {
			return start, end
		}
	}
	return 0, noMatch
}

// match returns where a match of pattern that starts at a position ends.
func (m *matcher) match(at int, pattern string) int {
	if m.depth++; m.depth > maxPatternDepth {
		m.state.RaiseError("pattern too complex")
	}
	for at != noMatch && pattern != "" {
		m.vm.spend(m.state, 1)
		at, pattern = m.step(at, pattern)
	}
	m.depth--
	return at
}

// step matches the pattern's first item. One that may have to be undone matches the rest too, and leaves none.
func (m *matcher) step(at int, pattern string) (next int, rest string) {
	switch {
	case pattern[0] == '(':
		return m.open(at, pattern[1:]), ""
	case pattern[0] == ')':
		return m.close(at, pattern[1:]), ""
	case pattern == "$":
		return matchedIf(at == len(m.text), at), ""
	case strings.HasPrefix(pattern, "%b"):
		if len(pattern) < 4 {
			m.state.RaiseError("unbalanced pattern")
		}
		return m.balanced(at, pattern[2], pattern[3]), pattern[4:]
	case strings.HasPrefix(pattern, "%f"):
		if !strings.HasPrefix(pattern, "%f[") {
			m.state.RaiseError("missing '[' after '%%f' in pattern")
		}
		class, rest := m.cutClass(pattern[2:])
		return matchedIf(!inClass(m.byteAt(at-1), class) && inClass(m.byteAt(at), class), at), rest
	case len(pattern) > 1 && pattern[0] == '%' && pattern[1]-'0' < 10:
		index := int(pattern[1]) - '1'
		if index < 0 || index >= len(m.captures) || m.captures[index].end < 0 {
			m.state.RaiseError("invalid capture index")
		}
		earlier := m.text[m.captures[index].start:m.captures[index].end]
		m.vm.spend(m.state, len(earlier)/bytesPerStep)
		return matchedIf(strings.HasPrefix(m.text[at:], earlier), at+len(earlier)), pattern[2:]
	}
	class, rest := m.cutClass(pattern)
	if rest == "" || strings.IndexByte("*+-?", rest[0]) < 0 {
		return matchedIf(m.accepts(at, class), at+1), rest
	}
	return m.repeated(at, class, rest[0], rest[1:]), ""
}

func matchedIf(matched bool, end int) int {
	if matched {
		return end
	}
	return noMatch
}

func (m *matcher) repeated(at int, class string, quantifier byte, rest string) int {
	if quantifier == '-' {
		for ; ; at++ {
			if end := m.match(at, rest); end != noMatch || !m.accepts(at, class) {
				return end
			}
		}
	}
	longest := at
	for m.accepts(longest, class) && (quantifier != '?' || longest == at) {
		longest++
	}
	for ; longest > at || longest == at && quantifier != '+'; longest-- {
		if end := m.match(longest, rest); end != noMatch {
			return end
		}
	}
	return noMatch
}

func (m *matcher) open(at int, rest string) int {
	if len(m.captures) == maxCaptures {
		m.state.RaiseError("too many captures")
	}
	opened := capture{at, stillOpen}
	if strings.HasPrefix(rest, ")") {
		opened.end, rest = positionOnly, rest[1:]
	}
	m.captures = append(m.captures, opened)
	end := m.match(at, rest)
	if end == noMatch {
		m.captures = m.captures[:len(m.captures)-1]
	}
	return end
}

func (m *matcher) close(at int, rest string) int {
	index := len(m.captures) - 1
	for index >= 0 && m.captures[index].end != stillOpen {
		index--
	}
	if index < 0 {
		m.state.RaiseError("invalid pattern capture")
	}
	m.captures[index].end = at
	end := m.match(at, rest)
	if end == noMatch {
		m.captures[index].end = stillOpen
	}
	return end
}

func (m *matcher) balanced(at int, open, close byte) int {
	if at == len(m.text) || m.text[at] != open {
		return noMatch
	}
	for depth, i := 1, at+1; i < len(m.text); i++ {
		if m.vm.spend(m.state, 1); m.text[i] == close {
			if depth--; depth == 0 {
				return i + 1
			}
		} else if m.text[i] == open {
			depth++
		}
	}
	return noMatch
}

func (m *matcher) byteAt(at int) byte {
	if at < 0 || at >= len(m.text) {
		return 0
	}
	return m.text[at]
}

func (m *matcher) accepts(at int, class string) bool {
	m.vm.spend(m.state, len(class))
	return at < len(m.text) && inClass(m.text[at], class)
}

// cutClass splits a pattern after its first character class.
func (m *matcher) cutClass(pattern string) (class, rest string) {
	length := 1
	switch pattern[0] {
	case '%':
		if length++; len(pattern) < length {
			m.state.RaiseError("malformed pattern (ends with '%%')")
		}
	case '[':
		if strings.HasPrefix(pattern, "[^") {
			length++
		}
		for first := true; length < len(pattern) && (first || pattern[length] != ']'); length++ {
			if first = false; pattern[length] == '%' {
				length++
			}
		}
		if length++; len(pattern) < length {
			m.state.RaiseError("malformed pattern (missing ']')")
		}
	}
	return pattern[:length], pattern[length:]
}

func inClass(c byte, class string) bool {
	switch class[0] {
	case '.':
		return true
	case '%':
		return inNamedClass(c, class[1])
	case '[':
		members, negated := strings.CutPrefix(class[1:len(class)-1], "^")
		for found := false; members != ""; {
			switch {
			case members[0] == '%':
				found, members = inNamedClass(c, members[min(1, len(members)-1)]), members[min(2, len(members)):]
			case len(members) > 2 && members[1] == '-':
				found, members = members[0] <= c && c <= members[2], members[3:]
			default:
				found, members = members[0] == c, members[1:]
			}
			if found {
				return !negated
			}
		}
		return negated
	}
	return class[0] == c
}

func inNamedClass(c, name byte) bool {
	const lowerCase = 'a' - 'A'
	letter, digit := c|lowerCase-'a' < 26, c-'0' < 10
	var member bool
	switch name | lowerCase {
	case 'a':
		member = letter
	case 'c':
		member = c < ' ' || c == 0x7f
	case 'd':
		member = digit
	case 'l':
		member = c-'a' < 26
	case 'p':
		member = c > ' ' && c < 0x7f && !letter && !digit
	case 's':
		member = c == ' ' || c-'\t' < 5
	case 'u':
		member = c-'A' < 26
	case 'w':
		member = letter || digit
	case 'x':
		member = digit || c|lowerCase-'a' < 6
	case 'z':
		member = c == 0
	default:
		return c == name
	}
	return member == (name&lowerCase != 0)
}

// capture returns a capture of the match from start to end. A pattern without any has the whole match as its first.
func (m *matcher) capture(index, start, end int) lua.LValue {
	switch {
	case index == 0 && len(m.captures) == 0:
		return lua.LString(m.text[start:end])
	case index >= len(m.captures):
		m.state.RaiseError("invalid capture index")
	case m.captures[index].end == stillOpen:
		m.state.RaiseError("unfinished capture")
	case m.captures[index].end == positionOnly:
		return lua.LNumber(m.captures[index].start + 1)
	}
	return lua.LString(m.text[m.captures[index].start:m.captures[index].end])
}

func (m *matcher) pushCaptures(start, end int) int {
	count := max(len(m.captures), 1)
	for i := range count {
		m.state.Push(m.capture(i, start, end))
	}
	return count
}
