package cli

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/display"
)

func (app App) newVolumes() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volumes [VOLUME...]",
		Short: "List volumes and snapshots, and what does not add up",
	}
	output, node := newFormat(cmd), newOnlyNode(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "print the list again whenever it changes")
	var on *target
	on = app.onAdmin(cmd, func(adm *admin.Admin, names []string) error {
		for shown, first := "", true; ; first = false {
			view, err := adm.Volumes(cmd.Context())
			if err == nil {
				view, err = adm.OnNode(view, *node)
			}
			if !first && cmd.Context().Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			if first {
				if err := sayUnreached(cmd, view); err != nil {
					return err
				}
			}
			if view.Volumes, err = pick(adm, view, names, on.cluster.Namespace()); err != nil && first {
				return err
			}
			var text bytes.Buffer
			if err := render(&text, *output, view, func() { showVolumes(&text, adm, view) }); err != nil {
				return err
			}
			if text.String() != shown {
				if !first {
					fmt.Fprint(cmd.OutOrStdout(), output.separator())
				}
				shown = text.String()
				fmt.Fprint(cmd.OutOrStdout(), shown)
			}
			if !*watch || len(names) > 0 && len(view.Volumes) == 0 && view.Partial() == nil {
				return nil
			}
			select {
			case <-cmd.Context().Done():
				return nil
			case <-time.After(2 * time.Second):
			}
		}
	})
	cmd.ValidArgsFunction = on.completeVolumes
	return cmd
}

// pick narrows a view to names, or else to a namespace. It returns what it found
// even if a name meant nothing.
func pick(adm *admin.Admin, view admin.View, names []string, namespace string) (picked []admin.Volume, err error) {
	if len(names) == 0 {
		return slices.DeleteFunc(view.Volumes, func(v admin.Volume) bool { return namespace != "" && v.Namespace != namespace }), nil
	}
	picked = []admin.Volume{}
	for _, name := range names {
		found := adm.Matching(view, name)
		if len(found) == 0 {
			_, err = adm.Find(view, name)
		}
		picked = append(picked, found...)
	}
	return picked, err
}

func showVolumes(w io.Writer, adm *admin.Admin, view admin.View) {
	if len(view.Volumes) == 0 {
		fmt.Fprintln(w, "No volumes.")
		return
	}
	t := newTable(w)
	t.row("NAME", "CLAIM", "POOL", "BACKING", "SIZE", "STATE", "HOLDER", "NOTES")
	var findings int
	for _, v := range view.Volumes {
		size := "-"
		if v.SizeBytes > 0 {
			size = display.Bytes(v.SizeBytes)
		}
		t.row(v.Name, claimText(v.Namespace, v.Claim), poolText(adm, v.Pool, v.Node), orDash(v.Backing), size, v.State, orDash(strings.Join(v.Holders, ",")), orDash(notes(v)))
		findings += len(v.Findings)
	}
	t.end()
	if findings > 0 {
		fmt.Fprintf(w, "\n`%s` says what a note means, and what to do.\n", adm.Command("explain", "NAME"))
	}
}

func poolText(adm *admin.Admin, pool, node string) string {
	if node == "" || !adm.HasCluster() {
		return orDash(pool)
	}
	return pool + "@" + node
}

func notes(v admin.Volume) string {
	var words []string
	if v.Kind == "snapshot" || v.Kind == "recycled" {
		words = append(words, v.Kind)
	}
	for _, f := range v.Findings {
		switch f.Code {
		case "grace":
			words = append(words, "grace until "+timeText(v.GraceEnds))
		case "scrubbing":
			words = append(words, progressText(*v.Scrub))
		default:
			words = append(words, f.Code)
		}
	}
	return strings.Join(slices.Compact(words), ", ")
}

func progressText(s admin.Scrub) string {
	text := display.Bytes(s.Bytes)
	if s.TotalBytes > 0 {
		text += " of " + display.Bytes(s.TotalBytes)
	}
	if s.SecondsLeft > 0 {
		text += ", " + (time.Duration(s.SecondsLeft) * time.Second).String() + " left"
	}
	return text
}
