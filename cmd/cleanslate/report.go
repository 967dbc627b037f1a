package main

import (
	"bytes"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/estate"
)

func newReport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report [NAMESPACE]", Short: "Write one HTML page: what was erased, how and when, and what remains", Args: cobra.MaximumNArgs(1),
	}
	output := newFormat(cmd)
	path := cmd.Flags().StringP("file", "f", "", "write to this file, which must not exist, and not to standard output")
	var w *where
	w = onEstate(cmd, func(e *estate.Estate, args []string) error {
		report, view, err := e.Report(cmd.Context(), append(args, w.cluster.Namespace())[0])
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
		say(cmd, fmt.Sprintf("%d erased, %d released without being erased, %d remaining.", len(report.Erased), len(report.NotErased), len(report.Remaining)))
		for _, gap := range report.Gaps {
			say(cmd, "This is not all: "+gap)
		}
		return view.Partial()
	})
	return cmd
}
