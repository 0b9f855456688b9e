package backend

import (
	"strconv"
	"strings"
)

// Info is the fields of a reply to INFO.
type Info map[string]string

// ParseInfo reads a reply to INFO.
func ParseInfo(text string) Info {
	info := Info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

// Int returns a field's number, or 0.
func (info Info) Int(name string) int64 {
	number, _ := strconv.ParseInt(info[name], 10, 64)
	return number
}
