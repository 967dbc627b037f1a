package cli

import (
	"bytes"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
)

func (app App) newReport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report [NAMESPACE]", Short: "Write one HTML page: what was erased, how and when, and what remains", Args: cobra.MaximumNArgs(1),
	}
	output, node := newFormat(cmd), newOnlyNode(cmd)
	path := cmd.Flags().StringP("file", "f", "", "write to this file, which must not exist, and not to standard output")
	var on *target
	on = app.onAdmin(cmd, func(adm *admin.Admin, args []string) error {
		report, view, err := adm.Report(cmd.Context(), append(args, on.cluster.Namespace())[0], *node)
		if err != nil {
			return err
		}
		var text bytes.Buffer
		if *output == "" {
			err = report.WriteHTML(&text)
		} else {
			err = render(&text, *output, report, nil)
		}
		switch {
		case err != nil:
		case *path != "":
			err = saveNew(*path, text.Bytes())
		default:
			_, err = text.WriteTo(cmd.OutOrStdout())
		}
		if err != nil {
			return err
		}
		say(cmd, report.Summary())
		for _, gap := range report.Gaps {
			say(cmd, "This report is not complete: "+gap)
		}
		sayRemarks(cmd, view)
		sayLost(cmd, view)
		return view.Partial()
	})
	return cmd
}
