package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

func newDrained(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("node-is-drained", false, "also fill the root's or the kubelet's filesystem")
}

const fillsIt = "It is full for a time, for every program that uses it, and storage that is thin beneath it becomes fully allocated."

// withBar shows a sweep's progress, if one takes place.
func withBar(cmd *cobra.Command, drained bool, sweep func(admin.SweepOptions) ([]byte, error)) ([]byte, error) {
	var bar *display.Bar
	signed, err := sweep(admin.SweepOptions{Drained: drained, Progress: func(done, total int64) {
		if bar == nil {
			bar = display.NewBar(cmd.ErrOrStderr(), "Sweeping")
		}
		bar.Set(done, total)
	}})
	if bar != nil {
		bar.Done(err == nil)
	}
	return signed, err
}

func (app App) newPoolsSweep() *cobra.Command {
	cmd := &cobra.Command{
		Use: "sweep POOL", Short: "Overwrite a local pool's free space, and read it back", Args: cobra.ExactArgs(1),
		Long: `Overwrite a local pool's free space, and read it back.

That reaches what no volume's scrub can: files that tenants freed, and what an earlier
driver left. It fills the filesystem, so no volume there may be published.`,
	}
	output, yes, node, drained := newFormat(cmd), YesFlag(cmd), newPoolNode(cmd), newDrained(cmd)
	app.onAdmin(cmd, func(adm *admin.Admin, args []string) error {
		p, err := adm.ReachedPool(cmd.Context(), args[0], *node)
		if err == nil {
			err = Confirm(cmd, *yes, fmt.Sprintf("The free space of %s will be overwritten. %s", p, fillsIt))
		}
		if err != nil {
			return err
		}
		signed, err := withBar(cmd, *drained, func(o admin.SweepOptions) ([]byte, error) { return adm.Sweep(cmd.Context(), p, o) })
		if err != nil {
			return err
		}
		return showSigned(cmd, *output, signed)
	})
	return cmd
}

func (app App) newPoolsRetire() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retire POOL", Short: "Take a pool out of provisioning, and once it is empty, sweep and certify it", Args: cobra.ExactArgs(1),
		Long: `Take a pool out of provisioning, and once it is empty, sweep and certify it.

While anything is in the pool, this lists it with the command that takes it out. Run it
again after those. Reports then count the pool as closed, and its disk or node can go.`,
	}
	output, yes, node, drained := newFormat(cmd), YesFlag(cmd), newPoolNode(cmd), newDrained(cmd)
	skip := cmd.Flags().Bool("skip-sweep", false, "do not overwrite the free space; the certificate says so")
	undo := cmd.Flags().Bool("undo", false, "let the pool take volumes again")
	cmd.MarkFlagsMutuallyExclusive("undo", "skip-sweep", "node-is-drained")
	app.onCluster(cmd, func(adm *admin.Admin, args []string) error {
		ctx := cmd.Context()
		p, err := adm.ReachedPool(ctx, args[0], *node)
		if err != nil {
			return err
		} else if *undo {
			if err = adm.Reinstate(ctx, p); err == nil {
				tell(cmd, fmt.Sprintf("Reinstated %s.", p))
			}
			return err
		}
		left, err := adm.StopProvisioning(ctx, p)
		if err != nil {
			return err
		} else if len(left) > 0 {
			return cmp.Or(render(cmd.OutOrStdout(), *output, left, func() { showFindings(cmd.OutOrStdout(), left) }),
				problem.Refused.Errorf("%s takes nothing new, and is not empty yet: take out what is listed, and run this again", p))
		}
		signed := p.Retirement()
		if signed == nil {
			signed, err = retire(cmd, adm, p, *yes, *skip, *drained)
		}
		if err != nil {
			return err
		}
		return showSigned(cmd, *output, signed)
	})
	return cmd
}

func retire(cmd *cobra.Command, adm *admin.Admin, p admin.Pool, yes, skip, drained bool) ([]byte, error) {
	say(cmd, fmt.Sprintf("No volume is left in %s, and it takes nothing new.", p))
	question := "It will be swept, where that is allowed, and certified as closed. " + fillsIt
	if skip {
		question = "It will be certified as closed, without a sweep."
	}
	if err := Confirm(cmd, yes, question); err != nil {
		return nil, err
	} else if skip {
		return adm.Retire(cmd.Context(), p, nil)
	}
	return withBar(cmd, drained, func(o admin.SweepOptions) ([]byte, error) { return adm.Retire(cmd.Context(), p, &o) })
}
