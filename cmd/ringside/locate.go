package main

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/ring"
)

// maxKeyLine is the longest line in a list of keys: Redis's longest key.
const maxKeyLine = 512 << 20

func newLocateCommand() *cobra.Command {
	var inHex bool
	var db int
	cmd := &cobra.Command{
		Use:   "locate [KEY]...",
		Short: "Print the shard that the config gives each key",
		Long: "Print POSITION<tab>NAME for each key, with positions counted from 0, without using the network.\n" +
			"With no KEY, keys are read from standard input, one a line. With --json each line is an object.",
		RunE: func(cmd *cobra.Command, keys []string) error {
			placement, err := loadRing(cmd)
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			count, asJSON := 0, wantsJSON(cmd)
			locate := func(key []byte) (err error) {
				if count++; inHex {
					if key, err = hex.AppendDecode(nil, bytes.TrimSpace(key)); err != nil {
						return fmt.Errorf("key %d is not hex; write two digits for each byte, or leave out --hex", count)
					}
				}
				return printLocation(out, placement, placement.Locate(db, key), asJSON)
			}
			if len(keys) == 0 {
				err = eachLine(cmd.InOrStdin(), locate)
			}
			for i := 0; i < len(keys) && err == nil; i++ {
				err = locate([]byte(keys[i]))
			}
			return errors.Join(err, out.Flush())
		},
	}
	cmd.Flags().BoolVar(&inHex, "hex", false, "keys are written in hex")
	cmd.Flags().IntVar(&db, "db", 0, "the keys' database")
	addShardFlag(cmd)
	return cmd
}

func loadRing(cmd *cobra.Command) (*ring.Ring, error) {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	if len(cfg.Cluster) > 0 {
		return nil, errors.New("a Redis Cluster places its own keys; ask it with CLUSTER KEYSLOT and CLUSTER SHARDS")
	}
	return ring.New(cfg.RingSpec())
}

func printLocation(out io.Writer, placement *ring.Ring, position int, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(struct {
			Position int    `json:"position"`
			Shard    string `json:"shard"`
		}{position, placement.Name(position)})
	}
	_, err := fmt.Fprintf(out, "%d\t%s\n", position, placement.Name(position))
	return err
}

// eachLine visits the lines of a text without their endings or a byte order mark.
func eachLine(text io.Reader, visit func(line []byte) error) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxKeyLine)
	for mark := []byte("\ufeff"); lines.Scan(); mark = nil {
		if err := visit(bytes.TrimPrefix(lines.Bytes(), mark)); err != nil {
			return err
		}
	}
	return lines.Err()
}
