package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/reshard"
)

type forgetFlags struct{ isConfirmed, isForced bool }

func newForgetCommand() *cobra.Command {
	var flags forgetFlags
	cmd := &cobra.Command{
		Use:   "forget",
		Short: "Remove Ringside's own keys from the shards",
		Long: "Delete the placement record, and any other key that starts with __ringside__:, from the shards. Clients' keys stay\n" +
			"where they are. Stop every proxy first.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runWithRecordedShards(cmd, func(fleet *backend.Fleet, cfg *config.Config) error { return runForget(cmd, fleet, cfg, flags) })
		},
	}
	addShardFlag(cmd)
	cmd.Flags().BoolVarP(&flags.isConfirmed, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&flags.isForced, "force", false, "go on although a proxy is connected, a reshard has not ended, or the shards belong to different deployments")
	return cmd
}

func runForget(cmd *cobra.Command, fleet *backend.Fleet, cfg *config.Config, flags forgetFlags) error {
	plan, err := reshard.PlanForget(cmd.Context(), fleet, cfg, flags.isForced)
	if err != nil {
		return err
	}
	out := getPlanOutput(cmd)
	fmt.Fprintf(out, "Ringside's own keys will be deleted from %d shards. Without the record, only the config says where keys are.\n", len(plan.Shards))
	if plan.Pending != "" {
		fmt.Fprintf(out, "warning: this config does not describe where they are (its pending change: %s); keep the one that does.\n", plan.Pending)
	}
	if !flags.isConfirmed && !confirmed(cmd) {
		return errNotConfirmed
	}
	bar := newProgressBar(cmd, "forgetting", "shards")
	bar.ChangeMax(len(plan.Shards))
	err = reshard.Forget(cmd.Context(), fleet, cfg, plan.Shards, func() { _ = bar.Add(1) })
	_ = bar.Clear()
	if err != nil {
		return err
	} else if wantsJSON(cmd) {
		return printJSON(cmd, plan)
	}
	var deletedCount int64
	for _, shard := range plan.Shards {
		deletedCount += shard.DeletedCount
	}
	_, err = fmt.Fprintf(out, "Done: %d keys were deleted.\n", deletedCount)
	return err
}
