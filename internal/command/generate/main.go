// Command generate writes redis_commands.go from a running server's COMMAND reply.
package main

import (
	"flag"
	"fmt"
	"go/format"
	"log"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

func main() {
	server := flag.String("server", "127.0.0.1:6379", "a Redis server without modules")
	flag.Parse()
	if err := generate(*server); err != nil {
		log.Fatal(err)
	}
}

func generate(server string) error {
	conn, err := net.Dial("tcp", server)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(resp.AppendStrings(resp.AppendStrings(nil, "INFO", "server"), "COMMAND")); err != nil {
		return err
	}
	reader := resp.NewReader(conn)
	info, err := reader.Read()
	if err != nil {
		return err
	}
	table, err := reader.Read()
	if err != nil {
		return err
	}
	var specs []*command.Spec
	for _, entry := range table.Items {
		specs = append(specs, command.FromInfo(entry))
	}
	source, err := format.Source(fmt.Appendf(nil, "// Code generated from the COMMAND reply of %s. DO NOT EDIT.\n\npackage command\n\nvar redisCommands = %s\n",
		regexp.MustCompile(`redis_version:\S+`).Find(info.Bytes), literals(specs)))
	if err != nil {
		return err
	}
	return os.WriteFile("redis_commands.go", source, 0o644)
}

// emptyField matches a struct field that holds its zero value.
var emptyField = regexp.MustCompile(`\w+: ?(0x0|0|""|false|\[\]string\{\}|\[\]KeySpec(\{\}|\(nil\))|\[\]\*Spec\{\n\})(, |\b)`)

func literals(specs []*command.Spec) string {
	slices.SortFunc(specs, func(a, b *command.Spec) int { return strings.Compare(a.Name, b.Name) })
	var text strings.Builder
	text.WriteString("[]*Spec{\n")
	for _, s := range specs {
		keys := strings.NewReplacer("[]command.KeySpec", "[]KeySpec", "command.KeySpec", "").Replace(fmt.Sprintf("%#v", s.KeySpecs))
		text.WriteString(emptyField.ReplaceAllString(fmt.Sprintf(
			"{Name: %q, Arity: %d, Flags: %#x, Categories: %#x, FirstKey: %d, LastKey: %d, KeyStep: %d, Tips: %#v, KeySpecs: %s, Subcommands: %s, },\n",
			s.Name, s.Arity, s.Flags, s.Categories, s.FirstKey, s.LastKey, s.KeyStep, s.Tips, keys, literals(s.Subcommands)), ""))
	}
	return text.String() + "}"
}
