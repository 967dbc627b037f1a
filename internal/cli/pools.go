package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/display"
)

func (app App) newPools() *cobra.Command {
	return group("pools", "List, sweep and retire pools, and declare one lost or replace it", hideNamespace(app.newPoolsList(), app.newPoolsSweep(), app.newPoolsRetire(), app.newPoolsDeclareLost(), app.newPoolsReplace())...)
}

func (app App) newPoolsList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List pools and their space", Args: cobra.NoArgs}
	output := newFormat(cmd)
	app.onAdmin(cmd, func(adm *admin.Admin, _ []string) error {
		view, err := adm.Volumes(cmd.Context())
		if err != nil {
			return err
		}
		return cmp.Or(render(cmd.OutOrStdout(), *output, view.Pools, func() {
			t := newTable(cmd.OutOrStdout())
			defer t.end()
			t.row("NAME", "NODE", "LOCATION", "IDENTITY", "FREE", "AVAILABLE", "STATE")
			for _, p := range view.Pools {
				free, available := display.Bytes(p.Space.Free), display.Bytes(p.Space.Available)
				if p.Error != "" {
					free, available = "-", "-"
				}
				state := "ready"
				if p.Retired {
					state = "retired"
				}
				t.row(orDash(p.Name), orDash(p.Node), orDash(p.Location()), orDash(p.Identity), free, available, cmp.Or(p.Error, state))
			}
			for _, p := range view.Closed {
				t.row(p.Name, orDash(p.Node), p.Location(), p.Identity, "-", "-", "retired and gone")
			}
			for _, p := range view.Lost {
				t.row(p.Name, orDash(p.Node), p.Location(), p.Identity, "-", "-", "declared lost")
			}
		}), view.NoneReached())
	})
	return cmd
}

func newPoolNode(cmd *cobra.Command) *string {
	return cmd.Flags().String("node", "", "the node whose local pool is meant")
}

func newOnlyNode(cmd *cobra.Command) *string {
	return cmd.Flags().String("node", "", "only what lies in this node's local pools")
}

func sayLost(cmd *cobra.Command, view admin.View) {
	for _, p := range view.Lost {
		say(cmd, fmt.Sprintf("Not searched, as it was declared lost: %s.", p))
	}
}

func (app App) newPoolsDeclareLost() *cobra.Command {
	cmd := &cobra.Command{
		Use: "declare-lost NAME|IDENTITY --reason TEXT", Short: "Certify that a pool will not come back, so that reports are complete without it", Args: cobra.ExactArgs(1),
		Long: `Certify that a pool will not come back, so that reports are complete without it.

Nothing is erased. The cluster keeps the certificate, and each tenant's report
and bundle then shows it. If the pool answers again, it is searched as before.`,
	}
	output, yes := newFormat(cmd), YesFlag(cmd)
	reason := newReason(cmd, "why, as every tenant's report will say it")
	node := newPoolNode(cmd)
	app.onCluster(cmd, func(adm *admin.Admin, args []string) error {
		p, err := adm.UnreachedPool(cmd.Context(), args[0], *node)
		if err != nil {
			return err
		}
		if err := Confirm(cmd, *yes, fmt.Sprintf("Reports will say that %s (%s) is lost, and that nothing is known of the data in it.", p, p.Identity)); err != nil {
			return err
		}
		signed, err := adm.DeclareLost(cmd.Context(), p, *reason)
		if err != nil {
			return err
		}
		return showSigned(cmd, *output, signed)
	})
	return cmd
}

func (app App) newPoolsReplace() *cobra.Command {
	cmd := &cobra.Command{Use: "replace NAME", Short: "Let the storage that now stands in a lost pool's place become that pool", Args: cobra.ExactArgs(1)}
	yes := YesFlag(cmd)
	node := newPoolNode(cmd)
	app.onAdmin(cmd, func(adm *admin.Admin, args []string) error {
		p, err := adm.LostPool(cmd.Context(), args[0], *node)
		if err == nil {
			err = Confirm(cmd, *yes, fmt.Sprintf("The name of %s is pinned to pool %s. Its volumes will be out of reach, unscrubbed, and whatever is at %s becomes the pool.", p, p.Identity, p.Location()))
		}
		if err == nil {
			err = adm.Replace(cmd.Context(), p)
		}
		if err == nil {
			say(cmd, fmt.Sprintf("Dropped the pin of %s. The driver takes up the new storage at its next request.", p))
		}
		return err
	})
	return cmd
}
