package reshard

import (
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
)

// needs has a harmless use of each command without which a reshard could not be
// rolled back, or could copy nothing. Some have a wrong argument on purpose.
var needs = [][]string{
	{"EVAL", "return 1", "1", probeKey}, {"DEL", probeKey}, {"EXISTS", probeKey}, {"PSETEX", probeKey, "-1", ""}, {"SETRANGE", probeKey, "-1", ""}, {"SELECT", "-1"},
	{"SCAN", "0", "COUNT", "1"}, {"TYPE", probeKey}, {"DUMP", probeKey}, {"PTTL", probeKey}, {"RESTORE", probeKey, "0", ""},
	{"PING"}, {"DBSIZE"}, {"INFO", "cluster"},
	{"CLIENT", "SETNAME", "ringside:tool"}, {"CLIENT", "KILL", "ID", "9007199254740991"},
	{"CLIENT", "LIST", "TYPE", "master"}, // the whole list, for each database of a server, would cost the square of their number
}

// MissingPermissions returns the commands that a reshard needs and the
// connection's user or server lacks. It changes nothing.
func MissingPermissions(conn *backend.Conn) (missing []string, err error) {
	replies, err := pipeline(conn, len(needs), func(i int) [][]byte { return words(needs[i]...) })
	for i, reply := range replies {
		name, refusal := needs[i][0], reply.Err()
		lacking := inventory.Unknown(refusal) || refusal != nil && strings.HasPrefix(reply.Text(), "NOPERM")
		switch name {
		case "EVAL":
			lacking = backend.IsRefusal(refusal)
		case "CLIENT":
			if name += " " + needs[i][1]; name == "CLIENT LIST" && !lacking && refusal != nil {
				_, refusal = conn.Do("CLIENT", "LIST") // TYPE came with 5.0
			}
			lacking = backend.IsRefusal(refusal)
		}
		if lacking {
			missing = append(missing, name)
		}
	}
	return missing, err
}
