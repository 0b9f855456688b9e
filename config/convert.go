package config

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// YAML guesses a scalar's type from its looks, and so reads the password 0123 as
// 83. Here the setting decides the type instead: a converter walks the YAML
// nodes beside the struct's fields, and hands viper values that are already right.

// maxNodes bounds the work that nested YAML aliases can ask for.
const maxNodes = 1 << 20

type converter struct{ nodes int }

// fields returns the settings of a struct by name.
func fields(t reflect.Type) map[string]reflect.StructField {
	found := map[string]reflect.StructField{}
	for field := range t.Fields() {
		switch name := field.Tag.Get("setting"); name {
		case "", "-":
		case ",squash":
			maps.Copy(found, fields(field.Type))
		default:
			found[name] = field
		}
	}
	return found
}

func problem(node *yaml.Node, path, format string, args ...any) error {
	if node.Line > 0 {
		path = strings.TrimSpace(fmt.Sprintf("%s (line %d)", path, node.Line))
	}
	return fmt.Errorf("%s: %s", path, fmt.Sprintf(format, args...))
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func scalarNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// convert returns the node as a value of type t, with maps standing for structs.
func (c *converter) convert(node *yaml.Node, t reflect.Type, tag reflect.StructTag, path string) (any, error) {
	node = resolve(node)
	switch {
	case t.Kind() == reflect.Pointer:
		return c.convert(node, t.Elem(), tag, path)
	case t.Kind() == reflect.Slice:
		return c.list(node, t.Elem(), path)
	case t == reflect.TypeFor[shardSettings]() && node.Kind == yaml.ScalarNode:
		return splitShard(node.Value), nil
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Map:
		return c.section(node, t, path, 0)
	case node.Kind != yaml.ScalarNode:
		return nil, problem(node, path, `expected one value; if it starts with { or [, put it in quotes, as in "{}"`)
	}
	value, fix := parseScalar(node.Value, t, tag)
	if fix != "" {
		return nil, problem(node, path, "%q is not valid; write %s", node.Value, fix)
	}
	return value, nil
}

func (c *converter) list(node *yaml.Node, element reflect.Type, path string) ([]any, error) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	values := make([]any, len(items))
	for i, item := range items {
		if c.nodes++; c.nodes > maxNodes {
			return nil, problem(node, path, "aliases make the file too large; write the settings out")
		}
		var err error
		if values[i], err = c.convert(item, element, "", fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// section converts a mapping. Depth counts the << merges that led to it.
func (c *converter) section(node *yaml.Node, t reflect.Type, path string, depth int) (map[string]any, error) {
	if node.Kind != yaml.MappingNode {
		return nil, problem(node, path, "expected settings of the form `name: value`")
	}
	values, inherited, seen := map[string]any{}, map[string]any{}, map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, item := pair[0], resolve(pair[1])
		if c.nodes++; c.nodes > maxNodes || depth > 16 {
			return nil, problem(node, path, "aliases make the file too large; write the settings out")
		}
		var err error
		if key.Tag == "!!merge" {
			if inherited, err = c.section(item, t, path, depth+1); err != nil {
				return nil, err
			}
			continue
		}
		name := strings.ToLower(strings.TrimSpace(key.Value))
		itemPath := strings.TrimPrefix(path+"."+printable(name), ".")
		if seen[name] {
			return nil, problem(key, itemPath, "it is set twice; remove one")
		}
		seen[name] = true
		field := reflect.StructField{Type: reflect.TypeFor[string](), Tag: `unit:"redis.conf"`}
		known := !strings.Contains(name, ".") // viper would split it
		if t.Kind() == reflect.Struct {
			field, known = fields(t)[name]
		}
		switch {
		case !known && isNull(item) && node.Style&yaml.FlowStyle != 0: // the name may be the rest of a password
			return nil, problem(key, path, "no such setting; put a space after each colon, and quotes round a value that holds a comma")
		case !known && t.Kind() == reflect.Struct:
			return nil, problem(key, itemPath, "no such setting; %s", suggest(name, t))
		case !known:
			return nil, problem(key, itemPath, "no such setting; use its name in redis.conf")
		case isNull(item) && mayBeBlank(field):
			continue
		case isNull(item):
			return nil, problem(key, itemPath, "it has no value; give one, in quotes if it is ~ or null or starts with #, or remove the line")
		}
		if values[name], err = c.convert(item, field.Type, field.Tag, itemPath); err != nil {
			return nil, err
		}
	}
	maps.Copy(inherited, values)
	return inherited, nil
}

// mayBeBlank allows a section or list whose lines are commented out, unless its default would then be a trap.
// A single value is never blank on purpose: YAML has read it as a comment, or a template has left it out.
func mayBeBlank(field reflect.StructField) bool {
	kind := field.Type.Kind()
	return kind == reflect.Struct || kind == reflect.Map || kind == reflect.Slice && field.Tag.Get("blank") != "refused"
}

// printable keeps a mistyped line such as `password:secret` out of a message.
func printable(name string) string {
	if end := strings.IndexAny(name, ":= "); end >= 0 {
		name = name[:end+1] + "..."
	}
	return strings.Trim(strconv.Quote(name), `"`)
}

var (
	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)
	booleans    = map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}
)

// parseScalar returns the value of the text, or what to write instead.
func parseScalar(text string, t reflect.Type, tag reflect.StructTag) (value any, fix string) {
	word := strings.ToLower(strings.TrimSpace(text))
	switch {
	case t == reflect.TypeFor[time.Duration]():
		if duration, err := time.ParseDuration(strings.ReplaceAll(word, " ", "")); err == nil && duration >= 0 {
			return duration, ""
		}
		return nil, "a duration with its unit, as in 500ms or 2s"
	case tag.Get("unit") == "bytes":
		if match := sizePattern.FindStringSubmatch(word); match != nil {
			size, _ := strconv.ParseFloat(match[1], 64)
			if match[2] != "" {
				size = math.Ldexp(size, 10*(1+strings.Index("kmgt", match[2])))
			}
			if size < math.MaxInt/2 && (match[2] != "" || size == math.Trunc(size)) {
				return int(size), ""
			}
		}
		return nil, "a size, as in 65536, 512KB, 128MB or 1GB"
	case t.Kind() == reflect.Int:
		if number, err := strconv.ParseUint(word, 10, 31); err == nil {
			return int(number), ""
		}
		return nil, "a whole number, 0 or more"
	case t.Kind() == reflect.Float64:
		if number, err := strconv.ParseFloat(word, 64); err == nil && number >= 0 && !math.IsInf(number, 0) {
			return number, ""
		}
		return nil, "a number, 0 or more"
	case t.Kind() == reflect.Bool:
		if truth, ok := booleans[word]; ok {
			return truth, ""
		}
		return nil, "true or false"
	case tag.Get("choices") != "":
		if choices := strings.Fields(tag.Get("choices")); !slices.Contains(choices, word) {
			return nil, "one of " + strings.Join(choices, ", ")
		}
		return word, ""
	case tag.Get("unit") == "redis.conf" && word == "true":
		return "yes", ""
	case tag.Get("unit") == "redis.conf" && word == "false":
		return "no", ""
	}
	return text, ""
}

// splitShard reads the short form of a shard, [NAME=]URL.
func splitShard(text string) map[string]any {
	if name, url, found := strings.Cut(text, "="); found && !strings.Contains(name, "://") {
		return map[string]any{"name": name, "url": url}
	}
	return map[string]any{"url": text}
}
