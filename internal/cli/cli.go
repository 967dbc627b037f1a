// Package cli is the operator's commands: their flags, questions, output and
// exit codes. The steps of each are in package admin. It builds on every system,
// so it must not know pools, volumes or the kernel.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// App is a program that has the commands. With only a version, it is the kubectl plugin.
type App struct {
	Version string
	// OpenPools, if set, adds the flags that name pools without a cluster, and opens them.
	OpenPools func(PoolFlags) (admin.Transport, error)
	// Commands are the program's own, besides those of this package.
	Commands []*cobra.Command
}

// Run runs the command line, and returns its exit code. The signals cancel the command.
func (app App) Run(signals ...os.Signal) int {
	root := app.newRoot()
	name := strings.TrimSuffix(strings.ToLower(filepath.Base(os.Args[0])), ".exe")
	switch {
	case name == "kubectl_complete-cleanslate":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	case name == "kubectl-cleanslate" || app.OpenPools == nil:
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl cleanslate"}
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	err := execute(ctx, root)
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cleanslate:", display.Lines(err.Error()))
	}
	return exitCode(err)
}

func (app App) newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "cleanslate",
		Short:         "A CSI driver that overwrites a volume and reads it back before it lets go of it",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID, cmd.PersistentPreRun = title, silenceLog
			root.AddCommand(cmd)
		}
	}
	section("See:", app.newVolumes(), app.newExplain(), app.newDoctor(), app.newPools())
	section("Undo or finish a delete:", app.newHold(), app.newUnhold(), app.newRestore(), app.newDelete(), app.newAbandon())
	section("Prove:", app.newCertificates(), app.newReport(), app.newKeys())
	section("Move in, out and back:", app.newMove(), app.newReclaim(), app.newImport(), app.newManifests(), app.newUninstall())
	root.AddCommand(app.newVersion())
	root.AddCommand(app.Commands...)
	return root
}

// group is a command that only has others. Cobra alone would answer a misspelt
// one with help and success.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	var known []string
	for _, cmd := range commands {
		known = append(known, cmd.Name())
	}
	cmd := &cobra.Command{Use: name, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return problem.Invalid.Errorf("%s has no command %.64q: write one of %s", name, args[0], strings.Join(known, ", "))
	}}
	cmd.AddCommand(commands...)
	return cmd
}
