package main

import (
	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin/agent"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
)

// newAgent is what the plugin runs in a driver's pod, with that driver's flags.
func newAgent() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use: "agent", Short: "Answer one request of the plugin", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return agent.Answer(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), func() (*agent.Agent, error) {
				w, err := f.wire(cmd.Context(), pool.Command)
				if err != nil {
					return nil, err
				}
				return agent.ForDriver(w.options), nil
			})
		},
	}
	f.register(cmd)
	return cmd
}

// newSend is what the plugin runs in a pod that has another driver's volume, to move it.
func newSend() *cobra.Command {
	return &cobra.Command{
		Use: "send PATH", Short: "Send a directory or a device to the plugin", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return agent.AnswerAt(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), args[0])
		},
	}
}
