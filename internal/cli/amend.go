package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// onVolume runs a command on the one volume that its argument means.
func (app App) onVolume(cmd *cobra.Command, run func(*admin.Admin, admin.Volume) error) {
	cmd.Args = cobra.ExactArgs(1)
	cmd.ValidArgsFunction = app.onAdmin(cmd, func(adm *admin.Admin, args []string) error {
		view, err := adm.Volumes(cmd.Context())
		if err != nil {
			return err
		}
		v, err := adm.Find(view, args[0])
		if err != nil {
			return err
		}
		return run(adm, v)
	}).completeVolumes
}

func newReason(cmd *cobra.Command, usage string) *string {
	reason := cmd.Flags().String("reason", "", usage)
	cmd.PreRunE = func(*cobra.Command, []string) error { return record.CheckReason(*reason) }
	return reason
}

func newHoldName(cmd *cobra.Command) *string {
	return cmd.Flags().String("name", record.ManualHold, "the hold's name; holds of different names stack")
}

func (app App) newHold() *cobra.Command {
	cmd := &cobra.Command{Use: "hold" + batchUse + " --reason TEXT", Short: "Keep every delete from volumes"}
	reason, name := newReason(cmd, "why; reports show it while the hold lasts, and no certificate does"), newHoldName(cmd)
	reference := cmd.Flags().String("reference", "", "a case number or the like, which the volume's certificate will make public")
	app.onBatch(cmd, &batchCommand{
		question: "Volumes and snapshots to be put on hold",
		plan: func(adm *admin.Admin, s admin.Selection) (admin.Batch, error) {
			if err := cmp.Or(record.CheckHoldName(*name), record.CheckReference(*reference)); err != nil {
				return admin.Batch{}, err
			}
			return adm.PlanHold(cmd.Context(), s)
		},
		run: func(adm *admin.Admin, b admin.Batch, _ bool) error {
			return b.Each(func(v admin.Volume) error {
				err := adm.Hold(cmd.Context(), v, record.NewHold(*name, *reason), *reference)
				if err == nil {
					tell(cmd, fmt.Sprintf("%s is on hold.", v))
				}
				return err
			})
		},
	})
	return cmd
}

func (app App) newUnhold() *cobra.Command {
	cmd := &cobra.Command{Use: "unhold" + batchUse, Short: "Lift a hold, so that a delete that waits for it goes on"}
	name := newHoldName(cmd)
	app.onBatch(cmd, &batchCommand{
		question: "Volumes and snapshots to lose that hold, after which a delete that waits for it goes on",
		plan: func(adm *admin.Admin, s admin.Selection) (admin.Batch, error) {
			if err := record.CheckHoldName(*name); err != nil {
				return admin.Batch{}, err
			}
			return adm.PlanUnhold(cmd.Context(), s, *name)
		},
		run: func(adm *admin.Admin, b admin.Batch, one bool) error {
			if s := b.Steps[0]; one && s.Passed != "" {
				tell(cmd, fmt.Sprintf("%s %s, so there was nothing to lift.", s.Volume, strings.TrimPrefix(s.Passed, "it ")))
			}
			return b.Each(func(v admin.Volume) error {
				deleteGoesOn, err := adm.Unhold(cmd.Context(), v, *name)
				if err == nil {
					tell(cmd, fmt.Sprintf("Lifted the hold on %s.%s", v, afterLift(v, *name, deleteGoesOn)))
				}
				return err
			})
		},
	})
	return cmd
}

func afterLift(v admin.Volume, name string, deleteGoesOn bool) string {
	if left := slices.DeleteFunc(v.Holds(), func(h record.Hold) bool { return h.Called() == name }); len(left) > 0 {
		return "\nIt stays on hold, by " + record.HoldNames(left) + "."
	} else if deleteGoesOn {
		return "\nIt has been deleted, and that delete now goes on. A grace period that had not begun starts now."
	}
	return ""
}

func (app App) newRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore" + batchUse, Short: "Bring back volumes and snapshots whose scrub has not begun, with their claims",
		Long: `Bring back volumes and snapshots whose scrub has not begun, with their claims.

If a claim of that name exists again and its volume is empty, the restored
volume takes its place. If that volume may hold data, this refuses: restore
beside it with --claim, or pass --replace-claim. No data is deleted either way.`,
	}
	var r admin.RestoreOptions
	cmd.Flags().StringVar(&r.Claim, "claim", "", "give it this claim or VolumeSnapshot instead, as NAME or NAMESPACE/NAME")
	cmd.Flags().BoolVar(&r.Replace, "replace-claim", false, "take the name from a claim that may hold data, and keep that one's PV")
	app.onBatch(cmd, &batchCommand{
		question: "Volumes and snapshots to be restored",
		plan: func(adm *admin.Admin, s admin.Selection) (admin.Batch, error) {
			return adm.PlanRestore(cmd.Context(), s, r)
		},
		run: func(adm *admin.Admin, b admin.Batch, _ bool) error {
			return b.Each(func(v admin.Volume) error {
				v, err := adm.Restore(cmd.Context(), b, v, r)
				if err == nil {
					tell(cmd, fmt.Sprintf("%s is restored.", v))
				}
				return err
			})
		},
	})
	return cmd
}
