package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/display"
)

// batchCommand is a command that takes one volume, several, or all of a namespace.
type batchCommand struct {
	plan func(*admin.Admin, admin.Selection) (admin.Batch, error)
	// question is asked once for several volumes, with their number after it.
	question string
	// run gets one as true for a single name, which has had no plan shown and no question.
	run func(adm *admin.Admin, b admin.Batch, one bool) error

	yes *bool
}

const batchUse = " VOLUME...|--all"

func (app App) onBatch(cmd *cobra.Command, c *batchCommand) {
	all, dryRun := cmd.Flags().Bool("all", false, "take all volumes and snapshots of the --namespace"), DryRunFlag(cmd)
	c.yes = YesFlag(cmd)
	cmd.Args = func(cmd *cobra.Command, names []string) error {
		switch {
		case *all == (len(names) > 0):
			return errors.New("name one or more volumes, or pass --all, but not both")
		case *all && !cmd.Flag("namespace").Changed:
			return errors.New("--all never goes by the kubeconfig's namespace: name it with --namespace")
		}
		return nil
	}
	cmd.ValidArgsFunction = app.onAdmin(cmd, func(adm *admin.Admin, names []string) error {
		s := admin.Selection{Names: names, Namespace: adm.Namespace}
		b, err := c.plan(adm, s)
		switch {
		case err != nil:
			return err
		case s.One() && !*dryRun:
			if err := b.Incomplete(); err != nil {
				return err
			}
			return c.run(adm, b, true)
		}
		showBatch(cmd, adm, b)
		if n := len(b.ToDo()); n > 0 && !*dryRun {
			if err := Confirm(cmd, *c.yes, fmt.Sprintf("%s: %d.", c.question, n)); err != nil {
				return err
			}
			err = c.run(adm, b, false)
		}
		if err = errors.Join(err, b.Incomplete()); err != nil && !*dryRun {
			return fmt.Errorf("this is not complete, and can be run again: %w", err)
		}
		return err
	}).completeVolumes
}

// showBatch keeps off the standard output, which may be JSON.
func showBatch(cmd *cobra.Command, adm *admin.Admin, b admin.Batch) {
	if len(b.Steps) == 0 {
		say(cmd, "Namespace "+adm.Namespace+" has no volumes.")
		return
	}
	t := newTable(cmd.ErrOrStderr())
	defer t.end()
	t.row("NAME", "KIND", "CLAIM", "POOL", "SIZE", "PLAN")
	for _, s := range b.Steps {
		v, plan := s.Volume, cmd.Name()
		if s.Refusal != nil {
			plan = "cannot: see below"
		} else if s.Passed != "" {
			plan = "nothing: " + s.Passed
		}
		t.row(v.Name, orDash(v.Kind), claimText(v.Namespace, v.Claim), poolText(adm, v.Pool, v.Node), display.Bytes(v.SizeBytes), plan)
	}
}
