package ring

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

const braces = "{}"

// tagRule returns the part of a key that is hashed: its tag, or else all of it.
// The rules agree on {a}x and on little else.
type tagRule func(key []byte) []byte

func newTagRule(spec Spec, scheme Scheme) tagRule {
	switch {
	case spec.TagPattern != "":
		pattern, _ := compileTagPattern(spec.TagPattern) // Normalize has checked it
		return patternTag(pattern)
	case spec.Tags == NoTags:
		return nil
	}
	return scheme.tagRule(spec.Tags[0], spec.Tags[1])
}

// standardTag is the rule of Redis Cluster: from the first opening byte to the
// first closing one after it, unless that is nothing.
func standardTag(open, end byte) tagRule {
	return func(key []byte) []byte { return firstTag(key, open, end) }
}

func firstTag(key []byte, open, end byte) []byte {
	if start := bytes.IndexByte(key, open) + 1; start > 0 {
		if length := bytes.IndexByte(key[start:], end); length > 0 {
			return key[start : start+length]
		}
	}
	return key
}

// phpredisTag reads the key as a C string, and accepts an empty tag.
func phpredisTag(open, end byte) tagRule {
	return func(key []byte) []byte {
		text, _, _ := bytes.Cut(key, []byte{0})
		if _, rest, opened := bytes.Cut(text, []byte{open}); opened {
			if tag, _, closed := bytes.Cut(rest, []byte{end}); closed {
				return tag
			}
		}
		return key
	}
}

// lazyTag is what `(.+?)\}` captures at the start of a line, or nil.
func lazyTag(line []byte, end byte) []byte {
	if len(line) > 1 {
		if length := bytes.IndexByte(line[1:], end); length >= 0 {
			return line[:length+1]
		}
	}
	return nil
}

// javaLineEnds are the characters that a dot does not match in Java.
const javaLineEnds = "\n\r\u0085\u2028\u2029"

// jedisTag is Java's \{(.+?)\}. A key that is not UTF-8 can only have come
// through a byte[] method of Jedis, and those never look for a tag.
func jedisTag(open, end byte) tagRule {
	return func(key []byte) []byte {
		start := bytes.IndexByte(key, open)
		if start < 0 || !utf8.Valid(key) {
			return key
		}
		for rest := key; start >= 0; start = bytes.IndexByte(rest, open) {
			line := rest[start+1:]
			rest = nil
			if length := bytes.IndexAny(line, javaLineEnds); length >= 0 {
				line, rest = line[:length], line[length:]
			}
			if tag := lazyTag(line, end); tag != nil {
				return tag
			}
		}
		return key
	}
}

// rubyTag is Ruby's ^\{(.+?)\}, where ^ is the start of any line.
func rubyTag(open, end byte) tagRule {
	return func(key []byte) []byte {
		for rest := key; len(rest) > 0; {
			var line []byte
			line, rest, _ = bytes.Cut(rest, []byte{'\n'})
			if len(line) > 0 && line[0] == open {
				if tag := lazyTag(line[1:], end); tag != nil {
					return tag
				}
			}
		}
		return key
	}
}

func patternTag(pattern *regexp.Regexp) tagRule {
	return func(key []byte) []byte {
		if utf8.Valid(key) {
			if match := pattern.FindSubmatchIndex(key); match != nil && match[2] >= 0 {
				return key[match[2]:match[3]]
			}
		}
		return key
	}
}

// javaToken splits a pattern so that a dot stands alone only where it is special.
var (
	javaToken = regexp.MustCompile(`(?s)\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\\.|[^\]])*\]|.`)
	dotAll    = regexp.MustCompile(`\(\?[a-zA-Z]*s`)
)

// compileTagPattern compiles a Java pattern, giving the dot Java's meaning.
func compileTagPattern(java string) (*regexp.Regexp, error) {
	translated := java
	if !dotAll.MatchString(java) {
		translated = javaToken.ReplaceAllStringFunc(java, func(token string) string {
			if token == "." {
				return "[^" + javaLineEnds + "]"
			}
			return token
		})
	}
	pattern, err := regexp.Compile(translated)
	switch {
	case err != nil:
		return nil, fmt.Errorf("placement.tag_pattern: %w; write it without look-around, back-references or possessive quantifiers", err)
	case pattern.NumSubexp() == 0:
		return nil, errors.New(`placement.tag_pattern: it has no group; put the tag in parentheses, as in \{(.+?)\}`)
	case strings.Contains(java, "&&"):
		return nil, errors.New("placement.tag_pattern: Java's && is not supported; spell out the character class")
	}
	return pattern, nil
}
