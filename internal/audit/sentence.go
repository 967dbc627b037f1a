package audit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// Sentence is what an auditor can quote of a bundle that has passed every check.
func (s Statement) Sentence() string {
	return fmt.Sprintf("This bundle is unchanged since key %s signed it at %s, and %s: %s; %s.", s.KeyID, s.Written.UTC().Format(time.RFC3339), s.scope(), s.results(), s.coverage())
}

func (s Statement) scope() string {
	whose := "all namespaces"
	if s.Filter.Namespace != "" {
		whose = "namespace " + s.Filter.Namespace
	}
	if s.Cluster != "" {
		whose += " in cluster " + s.Cluster
	}
	text := "lists " + english.Plural(len(s.Volumes), "volume or snapshot", "volumes and snapshots") + " of " + whose
	if limits := s.Filter.limits(); limits != "" {
		text += ", limited to " + limits
	}
	return text
}

// limits puts all of a filter but its namespace into words.
func (f Filter) limits() string {
	var all []string
	if len(f.Names) > 0 {
		all = append(all, "those named "+english.WordSeries(f.Names, "or"))
	}
	if f.Claim != "" {
		all = append(all, "claims named "+f.Claim)
	}
	if !f.Since.IsZero() {
		all = append(all, "certificates since "+f.Since.UTC().Format(time.RFC3339))
	}
	if !f.Before.IsZero() {
		all = append(all, "certificates before "+f.Before.UTC().Format(time.RFC3339))
	}
	return english.WordSeries(all, "and")
}

func (s Statement) results() string {
	count := map[string]int{}
	for _, v := range s.Volumes {
		count[v.Result]++
	}
	return tally(count, len(s.Volumes)-count[certificate.Erased]-count[certificate.ExceptFreed]-count[certificate.ExceptLeft]-count[certificate.NotErased])
}

// tally counts by verdict. The two that have exceptions are named only where they apply.
func tally(count map[string]int, remaining int) (text string) {
	for _, verdict := range []string{certificate.Erased, certificate.ExceptFreed, certificate.ExceptLeft, certificate.NotErased} {
		if n := count[verdict]; n > 0 || verdict == certificate.Erased || verdict == certificate.NotErased {
			text += fmt.Sprintf("%d %s; ", n, verdict)
		}
	}
	return text + fmt.Sprintf("%d remaining", remaining)
}

func (s Statement) coverage() string {
	var missed, doubts []string
	for _, p := range s.NotSearched {
		if missed = append(missed, p.String()); p.DeclaredLost {
			missed[len(missed)-1] += " (declared lost)"
		}
	}
	if len(missed) > 0 {
		doubts = append(doubts, english.WordSeries(missed, "and")+" could not be searched")
	}
	// A pool that did not answer is among the gaps too.
	unreached := slices.DeleteFunc(slices.Clone(s.NotSearched), func(p Unsearched) bool { return p.DeclaredLost })
	if n := len(s.Gaps) - len(unreached); n > 0 {
		doubts = append(doubts, "its report names "+english.Plural(n, "gap", "")+" in the records")
	}
	text := fmt.Sprintf("every known pool was searched, %d in all", len(s.Searched))
	if n := len(s.Closed); n > 0 {
		text += ", besides the copies of " + english.Plural(n, "retired pool", "")
	}
	if len(doubts) > 0 {
		text = "the list may not be whole, because " + strings.Join(doubts, ", and ")
	}
	if n := len(s.Mismatches); n > 0 {
		text += ", and the pools and the cluster's copies differ in " + english.Plural(n, "certificate", "")
	}
	return text
}

func (p Pool) String() string {
	name := "pool " + p.Name
	if p.Name == "" { // of a driver that did not answer
		name = "the pools of a driver"
	}
	if p.Node != "" {
		name += " on node " + p.Node
	}
	return name
}
