package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
)

func addInstallation(cmd *cobra.Command) {
	cmd.Flags().String("installation", "", "take the volumes of this installation, which is gone for good, as ours")
}

func (app App) newDelete() *cobra.Command {
	cmd := &cobra.Command{Use: "delete" + batchUse, Short: "Scrub volumes that have no claim: retained ones, orphans, or those in their grace period"}
	output, now := newFormat(cmd), cmd.Flags().Bool("now", false, "do not wait for the grace period")
	addInstallation(cmd)
	c := &batchCommand{
		question: "Volumes and snapshots whose data will be destroyed",
		plan: func(adm *admin.Admin, s admin.Selection) (admin.Batch, error) {
			return adm.PlanDelete(cmd.Context(), s, *now)
		},
	}
	c.run = func(adm *admin.Admin, b admin.Batch, one bool) error {
		if !one {
			files, err := adm.DeleteAll(cmd.Context(), b.ToDo(), *now)
			return errors.Join(err, listCertificates(cmd, *output, files))
		}
		v := b.Steps[0].Volume
		if err := Confirm(cmd, *c.yes, fmt.Sprintf("The data of %s will be destroyed.", v)); err != nil {
			return err
		}
		signed, err := adm.Delete(cmd.Context(), v, *now)
		if err != nil {
			return err
		}
		return showSigned(cmd, *output, signed)
	}
	app.onBatch(cmd, c)
	return cmd
}

func (app App) newAbandon() *cobra.Command {
	cmd := &cobra.Command{
		Use: "abandon VOLUME --reason TEXT", Short: "Give up on a scrub that cannot finish, and certify that",
		Long: `Give up on a scrub that cannot finish, and certify that.

The data stays where it is and is never handed on. The PV is removed. If the
pool cannot be reached, as when its node is gone, the cluster keeps the certificate.`,
	}
	output, yes := newFormat(cmd), YesFlag(cmd)
	reason := newReason(cmd, "why, as the certificate will say it")
	addInstallation(cmd)
	app.onVolume(cmd, func(adm *admin.Admin, v admin.Volume) error {
		if err := adm.CheckAbandon(cmd.Context(), v, *reason); err != nil {
			return err
		}
		question := fmt.Sprintf("%s will be given up for good. Its data will not be scrubbed, and its certificate will say so.", v)
		if v.State == admin.Unknown {
			question = fmt.Sprintf("%s: %s, so it is not known whether it is on hold.\n%s", v.Name, v.Findings[0].Text, question)
		}
		if err := Confirm(cmd, *yes, question); err != nil {
			return err
		}
		signed, err := adm.Abandon(cmd.Context(), v, *reason)
		if err != nil {
			return err
		}
		return showSigned(cmd, *output, signed)
	})
	return cmd
}
