package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/reshard"
)

const (
	progressInterval = 50 * time.Millisecond
	// listedFlows bounds a plan's table, which can have a row for each pair of shards.
	listedFlows = 256
)

// resharder is a proxy's mover, or one in this process.
type resharder interface {
	Plan(ctx context.Context, options reshard.Options, exact bool) (reshard.Plan, error)
	Start(reshard.Options) (reshard.Progress, error)
	Poll() (reshard.Progress, error)
	Abort() error
}

type localResharder struct{ *reshard.Runner }

func (l localResharder) Poll() (reshard.Progress, error) { return l.Progress(), nil }

type reshardFlags struct {
	reshard.Options
	dryRun, yes, abort, local bool
}

func newReshardCommand() *cobra.Command {
	var f reshardFlags
	cmd := &cobra.Command{
		Use:   "reshard",
		Short: "Move the data to the configured placement while clients carry on",
		Long: "Move the data to the placement in the config. The work is done by the proxy at the config's admin address, or\n" +
			"by this command if none answers there. Ctrl-C before the switch rolls it back. After a crash, run it again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			} else if f.Rate < 0 || f.MaxPause < 0 {
				return errors.New("--rate and --max-pause cannot be negative")
			}
			return f.connect(cmd, cfg)
		},
	}
	addShardFlag(cmd)
	flags := cmd.Flags()
	flags.String("admin", "", "the admin `address` of the proxy that does the work")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would move and the preflight's findings, and change nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&f.abort, "abort", false, "roll back the reshard that the proxy is running")
	flags.BoolVar(&f.local, "local", false, "do the work in this process even if a proxy answers")
	flags.IntVar(&f.Rate, "rate", 0, "copy at most this many `keys` a second")
	flags.DurationVar(&f.MaxPause, "max-pause", 0, "roll back rather than hold the moving keys for longer (default 3/4 of the config's timeout)")
	flags.BoolVar(&f.Offline, "offline", false, "for servers before Redis 6.0.7: the moving keys are out of service for the whole copy")
	flags.BoolVar(&f.Discard, "discard", false, "for caches: delete the moving keys instead of copying them")
	flags.StringArrayVar(&f.GiveUp, "give-up", nil, "go on without this dead `shard`, and lose its keys")
	flags.BoolVar(&f.Force, "force", false, "go on despite the preflight's refusals")
	cmd.MarkFlagsMutuallyExclusive("offline", "discard")
	cmd.MarkFlagsMutuallyExclusive("abort", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("abort", "local")
	return cmd
}

// connect chooses who does the work, and runs the command there.
func (f reshardFlags) connect(cmd *cobra.Command, cfg *config.Config) error {
	if len(cfg.Cluster) > 0 {
		return errors.New("a Redis Cluster places its own keys; reshard it with redis-cli --cluster, and proxies follow")
	}
	if err := cfg.ValidateExclusiveOwnership(); err != nil {
		return fmt.Errorf("cannot reshard: %w", err)
	}
	if !f.local {
		client := reshard.NewClient(cfg)
		if _, err := client.Poll(); err == nil {
			return f.run(cmd, client)
		} else if !errors.Is(err, adminclient.ErrNoProxy) {
			return err
		}
	}
	if f.abort || cfg.HasEmbedded() {
		return errors.New("this needs the running proxy, and none answers; set `admin` or --admin to its admin address")
	}
	quiet := cfg.Log
	if quiet.Level == "info" {
		quiet.Level = "warn"
	}
	logger := newLogger(quiet)
	fleet, err := backend.Open(cfg, backend.Options{Logger: logger})
	if err != nil {
		return err
	}
	defer fleet.Close()
	runner := reshard.NewRunner(fleet, func() *config.Config { return cfg }, logger)
	defer runner.Close()
	return f.run(cmd, localResharder{runner})
}

func (f reshardFlags) run(cmd *cobra.Command, mover resharder) error {
	progress, err := mover.Poll()
	switch {
	case err != nil:
		return err
	case f.abort:
		if err := mover.Abort(); err != nil {
			return err
		}
		return confirmAbort(cmd, mover, progress)
	case progress.Running && !f.dryRun:
		// It may be moving to an older config, so plan afterwards.
		fmt.Fprintln(cmd.ErrOrStderr(), "Following the reshard that is running.")
		if progress, err = follow(cmd, mover, progress); err != nil {
			return err
		} else if progress.Error != "" {
			return errors.New(progress.Error)
		}
	}
	plan, err := mover.Plan(cmd.Context(), f.Options, f.dryRun)
	if err != nil {
		return err
	}
	obstacle := plan.Obstacle(f.Force)
	ends := f.dryRun || obstacle != nil || plan.Change == "" && plan.Unfinished == ""
	if wantsJSON(cmd) && ends {
		return errors.Join(printJSON(cmd, plan), obstacle)
	} else if wantsJSON(cmd) {
		writePlan(cmd.ErrOrStderr(), plan)
	} else if writePlan(cmd.OutOrStdout(), plan); obstacle != nil {
		return fmt.Errorf("the preflight failed: %w", obstacle)
	} else if ends {
		return nil
	}
	if !f.yes && !confirmed(cmd) {
		return errNotConfirmed
	}
	if progress, err = mover.Start(f.Options); err == nil {
		progress, err = follow(cmd, mover, progress)
	}
	if err != nil {
		return err
	}
	return printOutcome(cmd, progress)
}

func confirmAbort(cmd *cobra.Command, mover resharder, progress reshard.Progress) error {
	progress, err := follow(cmd, mover, progress)
	switch {
	case err != nil:
		return err
	case progress.Error == "":
		return errors.New("the reshard had passed the switch, and is done")
	case wantsJSON(cmd):
		return printJSON(cmd, progress)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), progress.Error)
	return err
}

func confirmed(cmd *cobra.Command) bool {
	fmt.Fprint(cmd.ErrOrStderr(), "Go ahead? [y/N] ")
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no input is no
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// follow shows a job's progress until it ends. The first interrupt aborts the
// job, and a second ends this process.
func follow(cmd *cobra.Command, mover resharder, progress reshard.Progress) (reshard.Progress, error) {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupts)
	bar, stage := newKeyBar(cmd, ""), reshard.Stage("")
	defer func() { _ = bar.Clear() }()
	for job := progress.Job; progress.Running; {
		if progress.Stage != stage {
			if stage = progress.Stage; stage == reshard.StageCopy {
				bar.Reset()
			}
			if bar.Describe(string(stage)); !isTerminal(cmd.ErrOrStderr()) {
				fmt.Fprintln(cmd.ErrOrStderr(), stage)
			}
		}
		// The total is an estimate, and a full bar would stop drawing.
		bar.ChangeMax64(max(progress.TotalKeys, progress.Keys+1))
		_ = bar.Set64(progress.Keys)
		select {
		case <-interrupts:
			signal.Stop(interrupts)
			if err := mover.Abort(); err != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "\n%s\n", err)
			}
		case <-time.After(progressInterval):
		}
		var err error
		if progress, err = mover.Poll(); err == nil && progress.Job != job {
			err = errors.New("it has restarted or begun another")
		}
		if err != nil {
			return progress, fmt.Errorf("lost the proxy that ran the reshard (%w); any proxy rolls it back or finishes it, so run this command again", err)
		}
	}
	return progress, nil
}

func writePlan(out io.Writer, plan reshard.Plan) {
	switch {
	case plan.Unfinished != "":
		fmt.Fprintf(out, "An earlier reshard is in its %s phase. It will be awaited, or ended if its mover is dead, before any other.\n", plan.Unfinished)
		return
	case plan.Change == "":
		fmt.Fprintln(out, "The config's placement is in force; there is nothing to move.")
		return
	}
	table, about := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), ""
	defer table.Flush()
	if plan.Estimated {
		about = "~"
	}
	fmt.Fprintf(table, "Change: %s\n", plan.Change)
	if len(plan.Flows) > 0 {
		fmt.Fprintln(table, "\nFROM\tTO\tKEYS\tMEMORY")
		for _, flow := range plan.Flows[:min(len(plan.Flows), listedFlows)] {
			fmt.Fprintf(table, "%s\t%s\t%s%d\t%s%s\n", flow.From, flow.To, about, flow.Keys, about, reshard.Size(flow.Bytes))
		}
		if more := len(plan.Flows) - listedFlows; more > 0 {
			fmt.Fprintf(table, "%d more\t(see --json)\t\t\n", more)
		}
		keys, bytes := plan.Total()
		fmt.Fprintf(table, "total\t\t%s%d\t%s%s\n\n", about, keys, about, reshard.Size(bytes))
	}
	for _, finding := range plan.Findings {
		fmt.Fprintf(table, "%s: %s\n", finding.Severity, finding.Text)
	}
	if len(plan.Findings) == 0 {
		fmt.Fprintln(table, "The preflight found nothing wrong.")
	}
}

func printOutcome(cmd *cobra.Command, p reshard.Progress) (err error) {
	if wantsJSON(cmd) {
		err = printJSON(cmd, p)
	} else if p.Error == "" {
		pause := "" // it is not measured when a failure near the switch has left the end to a rescue
		if p.PauseSeconds > 0 {
			pause = fmt.Sprintf(" The moving keys paused for %.0f ms.", 1000*p.PauseSeconds)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Done in %.1f s: %d keys (%s) copied, %d deleted from their old shards.%s\n",
			p.Seconds, p.Keys, reshard.Size(p.Bytes), p.Cleaned, pause)
	}
	if p.Error != "" {
		return errors.New(p.Error)
	}
	return err
}
