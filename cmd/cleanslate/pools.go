package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/estate"
	"github.com/cleanslate-csi/cleanslate/internal/units"
)

func newPools() *cobra.Command {
	return group("pools", "List pools, or replace one that is lost", hideNamespace(newPoolsList(), newPoolsReplace())...)
}

func newPoolsList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List pools and their space", Args: cobra.NoArgs}
	output := newFormat(cmd)
	onEstate(cmd, func(e *estate.Estate, _ []string) error {
		view, err := e.Volumes(cmd.Context())
		if err != nil {
			return err
		}
		return cmp.Or(render(cmd.OutOrStdout(), *output, view.Pools, func() {
			t := newTable(cmd.OutOrStdout())
			defer t.end()
			t.row("NAME", "NODE", "LOCATION", "IDENTITY", "FREE", "AVAILABLE", "STATE")
			for _, p := range view.Pools {
				free, available := units.Bytes(p.Space.Free), units.Bytes(p.Space.Available)
				if p.Error != "" {
					free, available = "-", "-"
				}
				t.row(orDash(p.Name), orDash(p.Node), orDash(p.Location()), orDash(p.Identity), free, available, cmp.Or(p.Error, "ready"))
			}
		}), view.Blind())
	})
	return cmd
}

func newPoolsReplace() *cobra.Command {
	cmd := &cobra.Command{Use: "replace NAME", Short: "Let the storage that now stands in a lost pool's place become that pool", Args: cobra.ExactArgs(1)}
	yes := newYes(cmd)
	node := cmd.Flags().String("node", "", "the node whose local pool is meant")
	onEstate(cmd, func(e *estate.Estate, args []string) error {
		p, err := e.LostPool(cmd.Context(), args[0], *node)
		if err == nil {
			err = confirm(cmd, *yes, fmt.Sprintf("The name of %s is pinned to pool %s. Its volumes will be out of reach, unscrubbed, and whatever is at %s becomes the pool.", p, p.Identity, p.Location()))
		}
		if err == nil {
			err = e.Replace(cmd.Context(), p)
		}
		if err == nil {
			say(cmd, fmt.Sprintf("Dropped the pin of %s. The driver takes up the new storage at its next request.", p))
		}
		return err
	})
	return cmd
}
