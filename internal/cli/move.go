package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
)

func (app App) newMove() *cobra.Command {
	cmd := &cobra.Command{
		Use: "move CLAIM (--to-class CLASS [--to-node NODE] | --cancel)", Short: "Move a claim that no pod uses to a new volume, and scrub the old one", Args: cobra.ExactArgs(1),
		Long: `Move a claim that no pod uses to a new volume, and scrub the old one.

All data is copied and compared before the claim is made again under its own name.
The source may be another driver's. After an interruption, run the same command again.`,
	}
	var to admin.Destination
	flags, yes, dryRun := cmd.Flags(), YesFlag(cmd), DryRunFlag(cmd)
	flags.StringVar(&to.Class, "to-class", "", "the StorageClass of the new volume")
	flags.StringVar(&to.Node, "to-node", "", "the node of the new volume, if its class is local (default: that of the old one)")
	size := flags.String("size", "", "the size of the new volume, such as 10Gi (default: that of the old one)")
	cancel := flags.Bool("cancel", false, "leave the claim on its old volume, and scrub the copy")
	cmd.MarkFlagsOneRequired("to-class", "cancel")
	for _, other := range []string{"to-class", "to-node", "size", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("cancel", other)
	}
	app.onCluster(cmd, func(adm *admin.Admin, args []string) error {
		claim, err := client.ParseClaim(args[0], adm.Namespace)
		if err == nil && flags.Changed("size") {
			to.Size, err = client.ParseSize(*size)
		}
		if err != nil {
			return err
		}
		name := claimText(claim.Namespace, claim.Name)
		if *cancel {
			if err = adm.CancelMove(cmd.Context(), claim); err == nil {
				tell(cmd, "Claim "+name+" is not being moved.")
			}
			return err
		}
		m, err := adm.PlanMove(cmd.Context(), claim, to)
		switch {
		case err != nil:
			return err
		case m.Done:
			tell(cmd, "Claim "+name+" is there already.")
			return nil
		case *dryRun:
			tell(cmd, m.Plan())
			return nil
		}
		if err := Confirm(cmd, *yes, m.Plan()); err != nil {
			return err
		}
		m.Step = func(name string) (func(done, total int64), func(bool)) {
			bar := display.NewBar(cmd.ErrOrStderr(), name)
			return bar.Set, bar.Done
		}
		pv, err := m.Run(cmd.Context())
		if err == nil {
			tell(cmd, fmt.Sprintf("Claim %s is now on PV %s. %s", name, pv, m.Afterwards()))
		}
		return err
	})
	return cmd
}
