package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/detect"
	"github.com/ringside-proxy/ringside/ring"
)

func newDetectCommand() *cobra.Command {
	var weights map[string]int
	cmd := &cobra.Command{
		Use:   "detect --shard [NAME=]URL...",
		Short: "Work out the placement from the stored keys, and print its config",
		Long: "Sample the keys on each shard, find the scheme, hash, tag setting and order that put them there, and print a config\n" +
			"with the evidence. It only reads. Give the names and weights that the old client used, if it had any.",
		Example: "  ringside detect --shard redis://10.0.0.1 --shard redis://10.0.0.2 > ringside.yaml",
		RunE: func(cmd *cobra.Command, more []string) error {
			for _, shard := range more { // --shard URL URL
				if err := cmd.Flags().Set("shard", shard); err != nil {
					return err
				}
			}
			cfg, err := loadConfig(cmd)
			if err == nil {
				err = prepareForDetection(cfg, weights)
			}
			if err != nil {
				return err
			}
			return runDetect(cmd, cfg)
		},
	}
	addShardFlag(cmd)
	cmd.Flags().StringToIntVar(&weights, "weight", nil, "a shard's weight as `NAME=N`; an unnamed shard's name is its host:port")
	return cmd
}

func prepareForDetection(cfg *config.Config, weights map[string]int) error {
	if len(cfg.Cluster) > 0 || cfg.HasEmbedded() {
		return errors.New("detect needs the URL of every Redis server that holds keys; give each with --shard [NAME=]URL")
	}
	for name, weight := range weights {
		i := slices.IndexFunc(cfg.Shards, func(shard config.Shard) bool { return shard.Name == name })
		if i < 0 || weight < 0 || weight > ring.MaxWeight {
			return fmt.Errorf("--weight %s=%d: name one of the shards %q, with a weight from 0 to %d", name, weight, cfg.RingSpec().Names(), ring.MaxWeight)
		}
		cfg.Shards[i].Weight, cfg.Shards[i].Weighted = weight, true
	}
	return nil
}

func runDetect(cmd *cobra.Command, cfg *config.Config) error {
	fleet, err := backend.Open(cfg, backend.Options{})
	if err != nil {
		return err
	}
	defer fleet.Close()
	samples, tagsSearched, err := detect.Take(cmd.Context(), fleet.Shards(), cfg.AllDatabases())
	if err != nil {
		return err
	}
	result := detect.Detect(cfg, samples)
	found, err := result.Draft(cfg, tagsSearched)
	if err != nil {
		return err
	}
	text, err := draftText(cmd, found)
	if err != nil {
		return err
	} else if !wantsJSON(cmd) {
		return printDraft(cmd, text)
	}
	return printJSON(cmd, struct {
		Config    string    `json:"config"`
		Placement ring.Spec `json:"placement"`
		Sampled   int       `json:"sampled"`
		Misplaced int       `json:"misplaced"`
		Evidence  []string  `json:"evidence"`
	}{text, result.Fits[0].Spec, result.Sampled, result.Fits[0].Misplaced, found.Comments})
}
