package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

func newAccessModes(cmd *cobra.Command) *[]string {
	modes := cmd.Flags().StringSlice("access-mode", nil, "the PV's access modes, such as ReadWriteOnce")
	_ = cmd.RegisterFlagCompletionFunc("access-mode", cobra.FixedCompletions(client.AccessModes(), cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRunE = func(*cobra.Command, []string) error { return client.CheckAccessModes(*modes) }
	return modes
}

// showManifests prints all or none, since its output goes straight to kubectl.
func showManifests(cmd *cobra.Command, adm *admin.Admin, modes []string, volumes ...admin.Volume) error {
	var text []byte
	for _, v := range volumes {
		manifest, err := adm.Manifest(v, modes)
		if err != nil {
			return err
		}
		text = append(append(text, "---\n"...), manifest...)
	}
	_, err := cmd.OutOrStdout().Write(text)
	return err
}

func (app App) newManifests() *cobra.Command {
	cmd := &cobra.Command{Use: "manifests [VOLUME...]", Short: "Print PVs that are reserved for their claims, for Git or a new cluster"}
	modes := newAccessModes(cmd)
	poolName := cmd.Flags().String("pool", "", "only the volumes of this pool")
	var on *target
	on = app.onAdmin(cmd, func(adm *admin.Admin, names []string) error {
		view, err := adm.Volumes(cmd.Context())
		if err == nil {
			err = sayUnreached(cmd, view)
		}
		if err != nil {
			return err
		}
		if *poolName != "" && !slices.ContainsFunc(view.Pools, func(p admin.Pool) bool { return p.Name == *poolName }) {
			return problem.NotFound.Errorf("no pool %.64q answered: `%s` lists them", *poolName, adm.Command("pools", "list"))
		}
		volumes, err := pick(adm, view, names, on.cluster.Namespace())
		if err != nil {
			return err
		}
		volumes = slices.DeleteFunc(volumes, func(v admin.Volume) bool { return *poolName != "" && v.Pool != *poolName })
		if len(names) > 0 { // each was found
			return showManifests(cmd, adm, *modes, volumes...)
		}
		return errors.Join(showManifests(cmd, adm, *modes, adm.ForNewCluster(volumes)...), view.Partial())
	})
	cmd.ValidArgsFunction = on.completeVolumes
	return cmd
}

func (app App) newImport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import PATH --claim NAMESPACE/NAME --size SIZE", Short: "Make a volume of a directory in a pool by renaming it, and print its PV", Args: cobra.ExactArgs(1),
		Long: `Make a volume of a directory in a pool by renaming it, and print its PV.

PATH is from the pool's root, or absolute as the server knows it. The PV has the
policy Retain. Run this again to print it again, or if it was interrupted.`,
	}
	var request record.ImportRequest
	flags, modes := cmd.Flags(), newAccessModes(cmd)
	poolName := flags.String("pool", "", "the pool that it lies in, if there are several")
	node := newPoolNode(cmd)
	claim := flags.String("claim", "", "the claim that the PV is reserved for")
	size := flags.String("size", "", "the PV's size, such as 10Gi, and no less than the claim asks")
	flags.DurationVar(&request.Grace, "grace-period", 0, "how long it will wait for its scrub once it is deleted")
	_ = cmd.MarkFlagRequired("claim")
	_ = cmd.MarkFlagRequired("size")
	app.onAdmin(cmd, func(adm *admin.Admin, args []string) (err error) {
		request.Path, request.AccessModes = args[0], *modes
		if request.Claim, err = client.ParseClaim(*claim, adm.Namespace); err != nil {
			return err
		}
		if request.Size, err = client.ParseSize(*size); err != nil {
			return err
		}
		v, err := adm.Import(cmd.Context(), *poolName, *node, request)
		if err != nil {
			return err
		}
		say(cmd, fmt.Sprintf("%s is now %s, at %s in pool %s.", args[0], v, v.Path, v.Pool))
		return showManifests(cmd, adm, *modes, v)
	})
	return cmd
}
