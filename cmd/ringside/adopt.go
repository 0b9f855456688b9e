package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/engine/disk"
	"github.com/ringside-proxy/ringside/internal/reshard"
)

var errNotConfirmed = errors.New("nothing was changed; answer yes, or pass --yes")

func newAdoptCommand() *cobra.Command {
	var options reshard.AdoptOptions
	var isConfirmed bool
	cmd := &cobra.Command{
		Use:   "adopt NAME",
		Short: "Accept a shard that is empty at a new address, or restored from an older backup",
		Long: "Accept a shard that proxies refuse because it is empty at a new address, or restored from a backup older than a\n" +
			"reshard. The keys that it lacks then read as missing. Running proxies serve it within seconds.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Shard = args[0]
			return runWithRecordedShards(cmd, func(fleet *backend.Fleet, cfg *config.Config) error {
				if !cfg.Placement.Record {
					return errors.New("there is nothing to adopt without the placement record, which `placement.record: false` turns off")
				}
				return runAdopt(cmd, fleet, cfg, options, isConfirmed)
			})
		},
	}
	addShardFlag(cmd)
	cmd.Flags().BoolVarP(&isConfirmed, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&options.DeleteMisplaced, "delete-misplaced", false, "delete every key on the shard that belongs on another, even if it is the only copy")
	return cmd
}

// runWithRecordedShards calls run with the config's shards. Embedded ones are opened, so their proxy must be stopped.
func runWithRecordedShards(cmd *cobra.Command, run func(*backend.Fleet, *config.Config) error) error {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return err
	} else if len(cfg.Cluster) > 0 {
		return errors.New("a Redis Cluster places its own keys, and Ringside stores no record in it")
	}
	fleet, err := backend.Open(cfg, backend.Options{OpensEmbedded: true})
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("%w\nstop the proxy first, since this command opens embedded shards itself", err)
	} else if err != nil {
		return err
	}
	return errors.Join(run(fleet, cfg), fleet.Close())
}

// getPlanOutput keeps standard output for the report when that is JSON.
func getPlanOutput(cmd *cobra.Command) io.Writer {
	if wantsJSON(cmd) {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

func runAdopt(cmd *cobra.Command, fleet *backend.Fleet, cfg *config.Config, options reshard.AdoptOptions, isConfirmed bool) error {
	bar := newKeyBar(cmd, "reading keys")
	bar.ChangeMax64(-1)
	options.OnScan = func(keyCount int) { _ = bar.Add(keyCount) }
	adopter, err := reshard.NewAdopter(fleet, cfg, options)
	if err != nil {
		return err
	}
	adoption, err := adopter.Plan(cmd.Context())
	_ = bar.Clear()
	if err != nil {
		return err
	}
	out := getPlanOutput(cmd)
	writeAdoptionPlan(out, adoption)
	if adoption.Cause != "" || adoption.DeletedCount > 0 {
		if !isConfirmed && !confirmed(cmd) {
			return errNotConfirmed
		}
		bar.Reset()
		bar.ChangeMax64(adoption.KeyCount + 1)
		adoption, err = adopter.Apply(cmd.Context())
		_ = bar.Clear()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "Done: shard %q is part of the deployment, and %d keys were deleted from it.\n", adoption.Shard, adoption.DeletedCount)
	}
	if wantsJSON(cmd) {
		return printJSON(cmd, adoption)
	}
	return nil
}

func writeAdoptionPlan(out io.Writer, adoption reshard.Adoption) {
	if adoption.Cause == "" {
		fmt.Fprintf(out, "Shard %q matches the placement record; there is nothing to adopt.\n", adoption.Shard)
	} else {
		fmt.Fprintf(out, "Shard %q: %s.\nIt holds %d keys. Once it is adopted, its values are served, and the keys that it lacks read as missing.\n", adoption.Shard, adoption.Cause, adoption.KeyCount)
	}
	if adoption.DeletedCount > 0 {
		fmt.Fprintf(out, "%d keys belong on other shards, and will be deleted from this one.\n", adoption.DeletedCount)
	}
	if keptCount := adoption.MisplacedCount - adoption.DeletedCount; keptCount > 0 {
		fmt.Fprintf(out, "%d keys belong on other shards, and stay because they may be the only copies. "+
			"Unless their owners have lost data too,\nclients have deleted them, and --delete-misplaced deletes them here. "+
			"Otherwise `ringside check --repair` moves them to their owners.\n", keptCount)
	}
}
