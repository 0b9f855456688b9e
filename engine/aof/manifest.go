package aof

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// The names are Redis's defaults, so that Redis opens the directory as it is.
const (
	dirName      = "appendonlydir"
	prefix       = "appendonly.aof"
	manifestName = prefix + ".manifest"

	// noLog is the manifest of a directory whose other files mean nothing,
	// because the log is being made for the first time, or removed.
	noLog = "# no log\n"
)

// The types of file in a manifest.
const (
	typeBase      = "b"
	typeIncrement = "i"
	typeHistory   = "h" // replaced, and waiting to be deleted
)

// part is a line of the manifest: "file NAME seq NUMBER type b|i|h".
type part struct {
	name     string
	sequence int64
	kind     string
}

// manifest lists the log's files in the order of loading.
type manifest []part

func basePart(sequence int64) part {
	return part{fmt.Sprintf("%s.%d.base.rdb", prefix, sequence), sequence, typeBase}
}

func incrementPart(sequence int64) part {
	return part{fmt.Sprintf("%s.%d.incr.aof", prefix, sequence), sequence, typeIncrement}
}

// firstManifest describes a new log. It is implied while its one file is alone
// in the directory, which lets a new log open without waiting for any sync.
func firstManifest() manifest { return manifest{incrementPart(1)} }

func (m manifest) has(name string) bool {
	return slices.ContainsFunc(m, func(p part) bool { return p.name == name })
}

func (m manifest) encode() []byte {
	if len(m) == 0 {
		return []byte(noLog)
	}
	var text []byte
	for _, p := range m {
		text = fmt.Appendf(text, "file %s seq %d type %s\n", quoted(p.name), p.sequence, p.kind)
	}
	return text
}

func parseManifest(text []byte) (manifest, error) {
	if string(text) == noLog {
		return nil, nil
	}
	var m manifest
	offset := 0
	for line := range bytes.Lines(text) {
		if content := bytes.Trim(line, "\ufeff \t\r\n"); len(content) > 0 && content[0] != '#' {
			var err error
			if m, err = m.withLine(content); err != nil {
				return nil, fmt.Errorf("offset %d: %w", offset, err)
			}
		}
		offset += len(line)
	}
	if len(m) == 0 {
		return nil, errors.New("offset 0: the manifest lists no file")
	}
	return m, nil
}

func (m manifest) withLine(line []byte) (manifest, error) {
	words, ok := resp.SplitWords(nil, line)
	fields := map[string]string{}
	for i := 0; i+1 < len(words); i += 2 {
		fields[strings.ToLower(string(words[i]))] = string(words[i+1])
	}
	sequence, err := strconv.ParseInt(fields["seq"], 10, 62)
	p := part{fields["file"], sequence, strings.ToLower(fields["type"])}
	switch {
	case !ok || len(words)%2 != 0 || err != nil || sequence < 1:
		return nil, fmt.Errorf("want \"file NAME seq NUMBER type b|i|h\", got %.100q", line)
	case !filepath.IsLocal(p.name) || filepath.Base(p.name) != p.name:
		return nil, fmt.Errorf("%.100q is not a plain file name", p.name)
	case p.kind == typeHistory:
		return m, nil
	case p.kind == typeBase && (len(m) == 0 || m[0].kind != typeBase):
		return slices.Insert(m, 0, p), nil
	case p.kind == typeIncrement && (len(m) == 0 || m[len(m)-1].kind == typeBase || m[len(m)-1].sequence < sequence):
		return append(m, p), nil
	}
	return nil, fmt.Errorf("%.100q has an unknown type, or is out of order", p.name)
}

// quoted spells a name as one word. Only one from a log of Redis's with another appendfilename can need quotes.
func quoted(name string) string {
	if !strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || c == '"' || c == '\'' }) {
		return name
	}
	word := []byte{'"'}
	for _, c := range []byte(name) {
		word = fmt.Appendf(word, `\x%02x`, c)
	}
	return string(word) + `"`
}
