package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/audit"
	"github.com/ringside-proxy/ringside/proxy"
)

func newCheckCommand() *cobra.Command {
	var options audit.Options
	var full, configOnly bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the config, the shards, and that keys are where they belong",
		Long:  "Check the config, that each shard answers and allows what Ringside needs, and that its keys belong on it.\nThe exit code is 1 if there is a problem. Without --repair it changes nothing.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(cmd)
			if err == nil {
				err = proxy.Check(cfg)
			}
			switch {
			case err != nil:
				return err
			case options.Sample < 1:
				return errors.New("--sample: use 1 or more, or --full for every key")
			case options.DeleteShadowed && !options.Repair:
				return errors.New("--delete-shadowed needs --repair")
			case configOnly:
				return printCheck(cmd, audit.Report{OK: true})
			case full || options.Repair:
				options.Sample = 0
			}
			return runCheck(cmd, cfg, options)
		},
	}
	addShardFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&configOnly, "config-only", false, "check only the config, without the network")
	flags.IntVar(&options.Sample, "sample", 10000, "how many keys to check in each database of each shard")
	flags.BoolVar(&full, "full", false, "check every key")
	flags.BoolVar(&options.Repair, "repair", false, "check every key, and move each stray to its owner unless that has a value")
	flags.BoolVar(&options.DeleteShadowed, "delete-shadowed", false, "with --repair, delete the strays whose owner has a value")
	cmd.MarkFlagsMutuallyExclusive("config-only", "repair")
	return cmd
}

func runCheck(cmd *cobra.Command, cfg *config.Config, options audit.Options) error {
	fleet, err := backend.Open(cfg, backend.Options{})
	if err != nil {
		return err
	}
	defer fleet.Close()
	bar := newKeyBar(cmd, "checking")
	options.Begin = func(keys int64) { bar.ChangeMax64(max(1, keys)) }
	options.Advance = func(keys int64) { _ = bar.Add64(keys) } // fails only past the total, when keys are added meanwhile
	report, err := audit.Run(cmd.Context(), fleet, cfg, options)
	if _ = bar.Clear(); err != nil {
		return err
	}
	return printCheck(cmd, report)
}

func newKeyBar(cmd *cobra.Command, description string) *progressbar.ProgressBar {
	return newProgressBar(cmd, description, "keys")
}

// newProgressBar returns a progress bar that shows only on a terminal.
func newProgressBar(cmd *cobra.Command, description, unit string) *progressbar.ProgressBar {
	return progressbar.NewOptions64(1,
		progressbar.OptionSetWriter(cmd.ErrOrStderr()), progressbar.OptionSetVisibility(isTerminal(cmd.ErrOrStderr())),
		progressbar.OptionSetDescription(description), progressbar.OptionSetWidth(24), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(unit), progressbar.OptionClearOnFinish())
}

func printCheck(cmd *cobra.Command, report audit.Report) (err error) {
	if wantsJSON(cmd) {
		err = printJSON(cmd, report)
	} else {
		err = writeCheck(cmd.OutOrStdout(), report)
	}
	if err == nil && !report.OK {
		return errReported
	}
	return err
}

func writeCheck(out io.Writer, report audit.Report) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "The config is valid.")
	if report.Recorded {
		fmt.Fprintf(table, "Placement: %s (from the record on the shards)\n", report.Placement)
	} else if report.Placement != "" {
		fmt.Fprintf(table, "Placement: %s\n", report.Placement)
	}
	if len(report.Shards) > 0 {
		fmt.Fprintln(table, "\nSHARD\tURL\tVERSION\tKEYS\tCHECKED\tMISPLACED\tREPAIRED")
		for _, s := range report.Shards {
			if s.Reached {
				fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%d\n", s.Name, s.URL, cmp.Or(s.Version, "-"), s.Keys, s.Checked, s.Misplaced, s.Repaired)
			} else {
				fmt.Fprintf(table, "%s\t%s\t-\t-\t-\t-\t-\n", s.Name, s.URL)
			}
		}
		fmt.Fprintln(table)
	}
	for _, shard := range report.Shards {
		for _, stray := range shard.Strays {
			fmt.Fprintf(table, "stray: %s in database %d of shard %q belongs on %q\n", stray.Key, stray.DB, shard.Name, stray.Owner)
		}
	}
	for _, warning := range report.Warnings {
		fmt.Fprintln(table, "warning:", warning)
	}
	for _, problem := range report.Problems {
		fmt.Fprintln(table, "problem:", problem)
	}
	if report.OK && len(report.Shards) > 0 {
		fmt.Fprintln(table, "No problem found.")
	}
	return table.Flush()
}
