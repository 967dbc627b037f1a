package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/display"
)

func (app App) newCertificates() *cobra.Command {
	return group("certificates", "Find, export and verify the certificates of deleted volumes",
		app.newCertificatesList(), app.newCertificatesShow(), app.newCertificatesVerify(), app.newCertificatesExport())
}

// moment is a flag that takes a date or a time.
type moment time.Time

func (m *moment) String() string { return timeText(time.Time(*m)) }
func (m *moment) Type() string   { return "date" }

func (m *moment) Set(text string) error {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			*m = moment(t)
			return nil
		}
	}
	return errors.New("write a date in UTC such as 2027-01-31, or a time such as 2027-01-31T09:00:00+01:00")
}

// onFilter runs a command with the filter that its flags and arguments make.
func (app App) onFilter(cmd *cobra.Command, run func(*admin.Admin, audit.Filter) error) *target {
	var f audit.Filter
	cmd.Flags().StringVar(&f.Claim, "claim", "", "only those of claims with this name")
	cmd.Flags().Var((*moment)(&f.Since), "since", "only those finished at or after this date or time")
	cmd.Flags().Var((*moment)(&f.Before), "before", "only those finished before this date or time")
	var on *target
	on = app.onAdmin(cmd, func(adm *admin.Admin, names []string) error {
		f.Names, f.Namespace = names, on.cluster.Namespace()
		return run(adm, f)
	})
	on.copiesSuffice = true
	return on
}

// onCertificates runs a step on the certificates that a filter picks.
func onCertificates(cmd *cobra.Command, adm *admin.Admin, f audit.Filter, run func(admin.View) error) error {
	view, err := certificates(cmd, adm, f)
	if err != nil {
		return err
	}
	if len(f.Names) > 0 { // each was found
		return run(view)
	}
	return errors.Join(view.Partial(), run(view))
}

func certificates(cmd *cobra.Command, adm *admin.Admin, f audit.Filter) (admin.View, error) {
	view, err := adm.Certificates(cmd.Context(), f)
	if err == nil {
		err = sayUnreached(cmd, view)
	}
	if err == nil && len(f.Names) > 0 {
		view.Certificates, err = adm.Named(view, f.Names)
	}
	return view, err
}

func (app App) newCertificatesList() *cobra.Command {
	cmd := &cobra.Command{Use: "list [VOLUME...]", Short: "List certificates, oldest first"}
	output := newFormat(cmd)
	list := func(view admin.View) error { return listCertificates(cmd, *output, view.Certificates) }
	app.onFilter(cmd, func(adm *admin.Admin, f audit.Filter) error { return onCertificates(cmd, adm, f, list) })
	return cmd
}

func listCertificates(cmd *cobra.Command, output format, files []audit.File) error {
	all, unreadable := audit.Read(files)
	return errors.Join(append(unreadable, render(cmd.OutOrStdout(), output, all, func() {
		if len(all) == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "No certificates.")
			return
		}
		t := newTable(cmd.OutOrStdout())
		defer t.end()
		t.row("FINISHED", "VOLUME", "CLAIM", "POOL", "OUTCOME", "ASSURANCE", "VERIFIED", "ID", "RESULT")
		for _, c := range all {
			t.row(timeText(c.Finished), orDash(c.Volume), claimText(c.Namespace, c.Claim), orDash(c.Pool), string(c.Outcome), c.AssuranceText(), display.Bytes(c.BytesVerified), c.ID, c.Verdict())
		}
	}))...)
}

func showSigned(cmd *cobra.Command, output format, signed []byte) error {
	c, err := certificate.Parse(signed)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if output == "json" { // byte for byte, so that it still verifies
		_, err := out.Write(signed)
		return err
	}
	return render(out, output, c, func() { ShowCertificate(out, c) })
}

func (app App) newCertificatesShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show VOLUME|FILE", Short: "Show a certificate", Args: cobra.ExactArgs(1),
		Long: "Show a certificate, and check no signature. With -o json it prints the signed file, byte for byte.",
	}
	output, on := newFormat(cmd), app.newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		bundles, names, err := openFiles(args)
		files := filesOf(bundles)
		if err == nil && len(names) > 0 {
			var view admin.View
			view, err = on.certificates(cmd, names)
			files = audit.Latest(view.Certificates)
		}
		if err != nil {
			return err
		}
		for i, f := range files {
			if i > 0 {
				fmt.Fprint(cmd.OutOrStdout(), output.separator())
			}
			if err := showSigned(cmd, *output, f.Signed); err != nil {
				return fmt.Errorf("%s: %w", f.Source, err)
			}
		}
		return nil
	}
	return cmd
}

func (on *target) certificates(cmd *cobra.Command, names []string) (admin.View, error) {
	on.copiesSuffice = true
	adm, err := on.open(cmd)
	if err != nil {
		return admin.View{}, err
	}
	return certificates(cmd, adm, audit.Filter{Names: names, Namespace: on.cluster.Namespace()})
}

// openFiles reads the arguments that are files, and leaves the names of volumes.
func openFiles(args []string) (bundles []audit.Bundle, names []string, err error) {
	for _, arg := range args {
		looksLikeOne := strings.ContainsAny(arg, "/"+string(filepath.Separator)) || strings.HasSuffix(arg, ".json") || strings.HasSuffix(arg, "gz")
		if info, err := os.Stat(arg); !looksLikeOne && (err != nil || info.IsDir()) {
			names = append(names, arg)
			continue
		}
		b, err := audit.Open(arg)
		if err != nil {
			return nil, nil, err
		}
		bundles = append(bundles, b)
	}
	return bundles, names, nil
}

func filesOf(bundles []audit.Bundle) (files []audit.File) {
	for _, b := range bundles {
		files = append(files, b.Files...)
	}
	return files
}
