package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/reshard"
)

const (
	statusPatience = 10 * time.Second
	statusRows     = 5
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a running proxy's shards, traffic and troubles",
		Long:  "Ask a running proxy, through its admin address, how it is doing.\nThe exit code is 1 if it is not ready or some keys are not served.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			status, err := fetchStatus(cmd.Context(), adminclient.New(cfg))
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				err = printJSON(cmd, status)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), statusText(status, math.MaxInt, statusRows))
			}
			if err == nil && (!status.Ready || slices.ContainsFunc(status.Findings, func(f admin.Finding) bool { return f.Critical })) {
				return errReported
			}
			return err
		},
	}
	addAdminFlag(cmd)
	return cmd
}

func addAdminFlag(cmd *cobra.Command) {
	cmd.Flags().String("admin", "", "the proxy's admin `address` (default: the config's, or 127.0.0.1:9379)")
}

func fetchStatus(ctx context.Context, client *adminclient.Client) (admin.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	return adminclient.Call[admin.Status](ctx, client, admin.StatusPath, nil)
}

// statusText lays a status out with at most so many shards and findings, and rows in each other list.
func statusText(status admin.Status, shards, rows int) string {
	var text strings.Builder
	state := "ready"
	if !status.Ready {
		state = "NOT READY"
	}
	fmt.Fprintf(&text, "ringside %s: %s, up %s, %d shards placed by %s\n", status.Version, state, spellAge(status.Uptime), len(status.Shards), status.Scheme)
	fmt.Fprintf(&text, "%.0f commands/s, p99 %s, %d clients, memory %s\n", status.Commands, spellLatency(status.Load.P99), status.Clients, spellUse(status.Memory, status.MemoryLimit))
	if progress := status.Reshard; progress != nil {
		fmt.Fprintf(&text, "reshard: %s, %d of about %d keys copied: %s\n", progress.Stage, progress.Keys, progress.TotalKeys, cmp.Or(progress.Error, progress.Change))
	}
	if len(status.Findings) > 0 {
		text.WriteString("\n")
	}
	for _, finding := range status.Findings[:min(len(status.Findings), max(shards, rows))] {
		mark := "! "
		if finding.Critical {
			mark = "!!"
		}
		fmt.Fprintf(&text, "%s %s\n   %s\n", mark, finding.Problem, finding.Remedy)
	}

	writeTable(&text, "SHARD\tSTATE\tSHARE\tREQ/S\tERR/S\tP50\tP99\tKEYS\tMEMORY\tADDRESS", worstShards(status.Shards, shards), shards, func(s admin.Shard) string {
		keys, memory := "-", "-"
		if s.Usage != nil {
			keys, memory = strconv.FormatInt(s.Usage.Keys, 10), spellUse(s.Usage.Memory, s.Usage.MaxMemory)
		}
		return fmt.Sprintf("%s\t%s\t%.1f%%\t%.0f\t%.0f\t%s\t%s\t%s\t%s\t%s", s.Name, s.State, 100*s.Share,
			s.Load.Requests, s.Load.Errors+s.Load.Failures, spellLatency(s.Load.P50), spellLatency(s.Load.P99), keys, memory, s.Address)
	})
	// A key comes last in its row, where its length moves nothing.
	writeTable(&text, "REQ/S\tSHARD\tHOT KEY", status.HotKeys, rows, func(k admin.HotKey) string {
		return fmt.Sprintf("%.1f\t%s\t%s", k.Rate, k.Shard, k.Key)
	})
	writeTable(&text, "REPLY\tSHARD\tBIG KEY", status.BigReplies, rows, func(k admin.BigReply) string {
		return fmt.Sprintf("%s\t%s\t%s", reshard.Size(k.Bytes), k.Shard, k.Key)
	})
	writeTable(&text, "AGO\tTOOK\tSHARD\tCLIENT\tSLOW COMMAND", status.Slow, rows, func(c admin.SlowCommand) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s\t%s %s", spellAge(c.Age), spellLatency(c.Seconds), c.Shard, cmp.Or(c.Client, "(slowlog)"), strings.ToUpper(c.Command), c.Key)
	})
	writeTable(&text, "CMD/S\tBUFFERED\tID\tUSER\tCLIENT", status.TopClients, rows, func(c admin.Client) string {
		return fmt.Sprintf("%.0f\t%s\t%d\t%s\t%s %s", c.Rate, reshard.Size(c.Buffered), c.ID, c.User, c.Address, c.Name)
	})
	return text.String()
}

// worstShards puts the troubled and then the busy shards first, if not all can be shown.
func worstShards(shards []admin.Shard, shown int) []admin.Shard {
	if len(shards) <= shown {
		return shards
	}
	return slices.SortedStableFunc(slices.Values(shards), func(a, b admin.Shard) int {
		return cmp.Or(cmp.Compare(len(b.Reason), len(a.Reason)), cmp.Compare(b.Load.Requests, a.Load.Requests))
	})
}

// writeTable writes a blank line and the first items under a heading, or nothing if there are none. Cells end in tabs.
func writeTable[Item any](out io.Writer, heading string, items []Item, rows int, row func(Item) string) {
	if items = items[:min(len(items), rows)]; len(items) == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", heading)
	for _, item := range items {
		fmt.Fprintln(table, row(item))
	}
	table.Flush()
}

func spellLatency(seconds float64) string {
	switch {
	case seconds == 0:
		return "-"
	case seconds < 0.01:
		return fmt.Sprintf("%.2f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.0f ms", 1000*seconds)
}

func spellAge(seconds float64) string { return (time.Duration(seconds) * time.Second).String() }

func spellUse(bytes, limit int64) string {
	if limit == 0 {
		return reshard.Size(bytes)
	}
	return fmt.Sprintf("%s (%d%%)", reshard.Size(bytes), 100*bytes/limit)
}
