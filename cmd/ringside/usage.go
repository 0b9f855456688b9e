package main

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ringside-proxy/ringside/config"
)

// explainMistakes words the errors for a wrong flag or argument of root and its commands. Cobra's own would repeat
// a stray URL with its password.
func explainMistakes(root *cobra.Command) {
	root.SetFlagErrorFunc(flagError)
	root.SuggestionsMinimumDistance = 2
	for _, cmd := range append([]*cobra.Command{root}, root.Commands()...) {
		if cmd.Args != nil && cmd.Args(cmd, nil) == nil && cmd.Args(cmd, []string{"any"}) != nil {
			cmd.Args = refuseArguments
		}
	}
}

func flagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if unknown.GetSpecifiedShortnames() != "" {
			err = fmt.Errorf("unknown flag: -%s (a flag's long name takes two dashes)", unknown.GetSpecifiedName())
		} else if meant := config.Closest(unknown.GetSpecifiedName(), names); meant != "" {
			return fmt.Errorf("%w; did you mean --%s?", err, meant)
		}
	}
	return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
}

var plainWord = regexp.MustCompile(`^[\w-]+$`)

func refuseArguments(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	} else if !cmd.HasSubCommands() || !plainWord.MatchString(args[0]) {
		return fmt.Errorf("`%s` takes only flags, such as -c FILE, each with one value; see `%[1]s --help`", cmd.CommandPath())
	} else if meant := cmd.SuggestionsFor(args[0]); len(meant) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], meant[0])
	}
	return fmt.Errorf("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
}
