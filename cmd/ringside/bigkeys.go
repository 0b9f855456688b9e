package main

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/bigkeys"
	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/internal/reshard"
)

// scanLogInterval is the time between lines of progress where there is no terminal to draw a bar on.
const scanLogInterval = 5 * time.Second

func newBigKeysCommand() *cobra.Command {
	options, asCSV := bigkeys.Defaults, false
	cmd := &cobra.Command{
		Use:   "bigkeys",
		Short: "Find the largest keys of each type on all shards",
		Long: "Scan every shard for its largest keys. The shards are asked directly, unless one is embedded or --admin is given;\n" +
			"then the running proxy scans. The exit code is 1 if a shard could not be scanned to its end.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asCSV && wantsJSON(cmd) {
				return errors.New("--csv and --json do not go together; keep one")
			} else if err := options.Check(); err != nil {
				return fmt.Errorf("--%w", err)
			}
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			report, err := findBigKeys(cmd, cfg, options)
			switch {
			case err != nil:
				return err
			case asCSV:
				err = writeBigKeysCSV(cmd.OutOrStdout(), report)
			case wantsJSON(cmd):
				err = printJSON(cmd, report)
			default:
				_, err = io.WriteString(cmd.OutOrStdout(), bigKeysText(report))
			}
			if err == nil && len(report.Errors) > 0 {
				err = errors.New("the report is incomplete:\n  " + strings.Join(report.Errors, "\n  "))
			}
			return err
		},
	}
	addShardFlag(cmd)
	addAdminFlag(cmd)
	flags := cmd.Flags()
	flags.IntVar(&options.Top, "top", options.Top, "report this many keys of each type")
	flags.IntVar(&options.Rate, "rate", options.Rate, "look at no more than this many keys a second on each shard; 0 is no limit")
	flags.StringVar(&options.Match, "match", "", "measure only the keys that match this glob `pattern`")
	flags.BoolVar(&asCSV, "csv", false, "print the keys as CSV")
	return cmd
}

func findBigKeys(cmd *cobra.Command, cfg *config.Config, options bigkeys.Options) (report *bigkeys.Report, err error) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process
	showProgress := newScanProgress()
	visit := func(update bigkeys.Update) {
		showProgress(update)
		report = update.Report
	}
	if cfg.HasEmbedded() || cmd.Flags().Changed("admin") {
		body, _ := json.Marshal(options) // strings and numbers always encode
		if err = adminclient.Stream(ctx, adminclient.New(cfg), admin.BigKeysPath, body, visit); err == nil && report == nil {
			err = errors.New("the proxy stopped before the end of the scan; run it again")
		}
		return report, err
	}
	fleet, err := backend.Open(cfg, backend.Options{Logger: newLogger(cfg.Log)})
	if err != nil {
		return nil, err
	}
	defer fleet.Close()
	bigkeys.Find(ctx, fleet.Shards(), cfg.AllDatabases(), options, visit)
	return report, nil
}

// newScanProgress returns a function that shows progress on standard error.
func newScanProgress() func(bigkeys.Update) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		logged := time.Now()
		return func(update bigkeys.Update) {
			if update.Report != nil {
				fmt.Fprintf(os.Stderr, "scanned %d keys\n", update.Scanned)
			} else if time.Since(logged) >= scanLogInterval {
				logged = time.Now()
				fmt.Fprintf(os.Stderr, "scanned %d of about %d keys\n", update.Scanned, update.Expected)
			}
		}
	}
	bar := progressbar.NewOptions64(1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription("scanning"),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
	return func(update bigkeys.Update) {
		// A bar that cannot be drawn is no reason to stop. It must not fill early, since that ends it.
		if bar.ChangeMax64(max(update.Expected, update.Scanned+1)); update.Report == nil {
			_ = bar.Set64(update.Scanned)
		} else {
			_ = bar.Finish()
		}
	}
}

func bigKeysText(report *bigkeys.Report) string {
	if len(report.Types) == 0 {
		return "No keys were found.\n"
	}
	size := func(bytes int64) string {
		if bytes == 0 {
			return "-"
		}
		return reshard.Size(bytes)
	}
	var text strings.Builder
	writeTable(&text, "TYPE\tKEYS\tMEMORY", report.Types, len(report.Types), func(t bigkeys.Total) string {
		return fmt.Sprintf("%s\t%d\t%s", t.Type, t.Keys, size(t.Bytes))
	})
	writeTable(&text, "MEMORY\tTYPE\tLENGTH\tSHARD\tDB\tKEY", report.Keys, len(report.Keys), func(k bigkeys.Key) string {
		return fmt.Sprintf("%s\t%s\t%d\t%s\t%d\t%s", size(k.Bytes), k.Type, k.Length, k.Shard, k.DB, k.Name)
	})
	return strings.TrimPrefix(text.String(), "\n")
}

func writeBigKeysCSV(out io.Writer, report *bigkeys.Report) error {
	records := [][]string{{"key", "type", "shard", "db", "bytes", "length"}}
	for _, k := range report.Keys {
		records = append(records, []string{
			printable.Cell(k.Name), printable.Cell(k.Type), printable.Cell(k.Shard),
			strconv.Itoa(k.DB), strconv.FormatInt(k.Bytes, 10), strconv.FormatInt(k.Length, 10),
		})
	}
	return csv.NewWriter(out).WriteAll(records)
}
