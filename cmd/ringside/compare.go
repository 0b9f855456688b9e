package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/compare"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

const (
	maxComparedKeys = 10_000_000
	// chartedShards is the most shards that get a bar each.
	chartedShards = 32
)

func newCompareCommand() *cobra.Command {
	var file string
	var stored bool
	var count int
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Compare the placement schemes: balance, keys moved and lookup cost",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(cmd)
			var keys [][]byte
			switch {
			case err != nil:
			case len(cfg.Cluster) > 0:
				err = errors.New("a Redis Cluster places its own keys; name shards to compare with --shard")
			case count < 1 || count > maxComparedKeys:
				err = fmt.Errorf("--count: use 1 to %d", maxComparedKeys)
			case stored:
				keys, err = storedKeys(cmd, cfg, count)
			case file != "":
				keys, err = listedKeys(cmd, file)
			default:
				keys = compare.GenerateKeys(count)
			}
			if err != nil {
				return err
			} else if len(keys) == 0 {
				return errors.New("there are no keys to compare (--stored reads database 0); leave out --keys and --stored to use generated ones")
			}
			report := compare.Run(cfg, keys)
			if wantsJSON(cmd) {
				return printJSON(cmd, report)
			}
			return printComparison(cmd.OutOrStdout(), report)
		},
	}
	addShardFlag(cmd)
	cmd.Flags().StringVar(&file, "keys", "", "use the keys in this `file`, one a line; - is standard input")
	cmd.Flags().BoolVar(&stored, "stored", false, "use a sample of the keys on the shards")
	cmd.Flags().IntVar(&count, "count", 100_000, "how many keys to generate or sample")
	cmd.MarkFlagsMutuallyExclusive("keys", "stored")
	return cmd
}

func listedKeys(cmd *cobra.Command, path string) (keys [][]byte, err error) {
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	err = eachLine(input, func(line []byte) error {
		if len(keys) == maxComparedKeys {
			return fmt.Errorf("%s has more than %d keys; a sample of them gives the same figures", path, maxComparedKeys)
		} else if len(line) > 0 {
			keys = append(keys, bytes.Clone(line))
		}
		return nil
	})
	return keys, err
}

// storedKeys takes the same fraction of each shard's database 0, so that the
// sample is as uneven as the data.
func storedKeys(cmd *cobra.Command, cfg *config.Config, count int) (keys [][]byte, err error) {
	fleet, err := backend.Open(cfg, backend.Options{})
	if err != nil {
		return nil, err
	}
	defer fleet.Close()
	sites := placement.Visit(cmd.Context(), fleet.Shards(), nil)
	defer sites.Close()
	sizes, total := make([]int64, len(sites)), int64(1)
	for i, site := range sites {
		if site.Conn == nil {
			return nil, placement.Blame(site.Shard.Name, site.Err)
		}
		databases, err := inventory.Databases(site.Conn, false)
		if err != nil {
			return nil, placement.Blame(site.Shard.Name, err)
		}
		sizes[i], total = databases[0].Keys, total+databases[0].Keys
	}
	for i, site := range sites {
		share := int(1 + sizes[i]*int64(count)/total)
		sample, _, err := inventory.Sample(site.Conn, share)
		if err != nil {
			return nil, placement.Blame(site.Shard.Name, err)
		}
		keys = append(keys, sample[:min(share, len(sample))]...)
	}
	return keys, nil
}

func chartBar(fraction float64) string { return strings.Repeat("█", int(math.Round(40*fraction))) }

func printComparison(out io.Writer, report compare.Report) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%d keys on %d shards\n", report.Keys, len(report.Shards))
	for i, scheme := range report.Schemes {
		if len(report.Shards) <= chartedShards && (i == 0 || scheme.Name == ring.DefaultScheme || scheme.Name == ring.SlotScheme) {
			fmt.Fprintf(table, "\n%s\n", scheme.Name)
			for position, share := range scheme.Shares {
				fmt.Fprintf(table, "  %s\t%5.1f%%\t%s\n", report.Shards[position], 100*share, chartBar(share/slices.Max(scheme.Shares)))
			}
		}
	}
	worst := 1e-9
	for _, scheme := range report.Schemes {
		worst = max(worst, scheme.Fullest-1)
	}
	fmt.Fprintln(table, "\nSCHEME\tLOOKUP\tMOVED BY ADDING\tBY REMOVING\tFULLEST SHARD, OVER ITS SHARE")
	for _, s := range report.Schemes {
		excess := max(0, s.Fullest-1)
		fmt.Fprintf(table, "%s\t%3.0f ns\t%5.1f%%\t%5.1f%%\t%5.1f%% %s\n", s.Name, s.Nanoseconds, 100*s.Adding, 100*s.Removing, 100*excess, chartBar(excess/worst/2))
	}
	if len(report.Schemes) > 0 {
		fmt.Fprintf(table, "ideal\t\t%5.1f%%\t%5.1f%%\t  0.0%%\n", 100*report.Schemes[0].LeastAdding, 100*report.Schemes[0].LeastRemoving)
	}
	if report.Removed != "" {
		fmt.Fprintf(table, "\nThe shard removed is %q. Slots are divided by weight here; listing each shard's slots moves only those that you choose.\n", report.Removed)
	}
	return table.Flush()
}
