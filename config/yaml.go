package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ParseYAML returns the one document in text, or nil if there is none.
func ParseYAML(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"):
			// The library's message would quote the value, which may be a password.
			return nil, errors.New("yaml: a value starts with * but names no anchor; put it in quotes")
		case err != nil:
			return nil, fmt.Errorf("%w; the file must be YAML in UTF-8, indented with spaces, with quotes round values that hold punctuation", err)
		case len(next.Content) == 0 || isNull(next.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document starts here; remove the ---", next.Line)
		default:
			root = next.Content[0]
		}
	}
}

// parseSettings is ParseYAML, but refuses the values whose first word YAML has taken for a tag or an anchor,
// such as the password !abc or the rules &news +subscribe.
func parseSettings(text []byte) (*yaml.Node, error) {
	root, err := ParseYAML(text)
	if root == nil {
		return nil, err
	}
	aliased := map[*yaml.Node]bool{}
	var marked []*yaml.Node
	for nodes := []*yaml.Node{root}; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		if node := nodes[0]; node.Kind == yaml.AliasNode {
			aliased[node.Alias] = true
		} else if node.Kind == yaml.ScalarNode && (node.Anchor != "" || hasOwnTag(node)) {
			marked = append(marked, node)
		}
	}
	for _, node := range marked {
		if hasOwnTag(node) || !aliased[node] {
			return nil, fmt.Errorf("line %d: YAML drops a first word that starts with ! or &; put the value in quotes", node.Line)
		}
	}
	return root, nil
}

func hasOwnTag(node *yaml.Node) bool { return node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" }
