package reshard

import (
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/parallel"
)

// copyFunctions gives each new shard the function libraries of an old one.
// Servers before 7.0 have none.
func (m *mover) copyFunctions(links []*link) error {
	positions := m.current.Spec().Positions()
	isOld := func(l *link) bool {
		_, inForce := positions[l.shard.Name]
		return inForce
	}
	newcomers := slices.DeleteFunc(slices.Clone(links), isOld)
	if len(newcomers) == 0 || len(newcomers) == len(links) {
		return nil
	}
	libraries := map[string]string{}
	if err := links[slices.IndexFunc(links, isOld)].use(func(conn *backend.Conn) error {
		reply, err := conn.Do("FUNCTION", "LIST", "WITHCODE")
		for _, library := range reply.Items {
			libraries[library.Field("library_name").Text()] = library.Field("library_code").Text()
		}
		return err
	}); err != nil && !backend.IsRefusal(err) {
		return err
	}
	var commands [][]string
	for name := range m.libraries {
		if libraries[name] == "" {
			commands = append(commands, []string{"FUNCTION", "DELETE", name})
		}
	}
	for name, code := range libraries {
		if m.libraries[name] != code {
			commands = append(commands, []string{"FUNCTION", "LOAD", "REPLACE", code})
		}
	}
	m.libraries = libraries
	return parallel.Each(newcomers, func(_ int, l *link) error {
		return l.use(func(conn *backend.Conn) error {
			for _, args := range commands {
				// Two shards can be one server, which deletes a library only once.
				if _, err := conn.Do(args...); err != nil && (args[1] != "DELETE" || !backend.IsReply(err)) {
					return fmt.Errorf("copying the functions: %w", err)
				}
			}
			return nil
		})
	})
}
