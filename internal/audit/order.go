package audit

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// An id ends more than once if it is abandoned and then scrubbed, or restored from
// a backup. Different nodes date those ends, so their order never rests on a time.

var numberInName = regexp.MustCompile(`\.([0-9]{1,9})\.json$`)

// number is the one in the name that a pool or a bundle has for the file.
func (f File) number() int {
	if m := numberInName.FindStringSubmatch(f.Source); m != nil {
		n, _ := strconv.Atoi(m[1])
		return n
	}
	return 1
}

// Sequence says which end of its id in its pool the file certifies. It is 0 for
// one that was issued while the pool was away.
func (f File) Sequence() int {
	if c, _ := f.parse(); !c.IssuedAway() {
		return cmp.Or(c.Sequence, f.number()) // older certificates have only their name
	}
	return 0
}

// rank puts a certificate that was issued with the pool away between two of the pool's.
func (f File) rank() int {
	if c, _ := f.parse(); c.IssuedAway() {
		return 2*c.After + 1
	}
	return 2 * f.Sequence()
}

// Order sorts files from pools and the cluster by id, and an id's in the order of their issue.
func Order(files []File) {
	slices.SortStableFunc(files, func(a, b File) int {
		if a.ID != b.ID {
			return cmp.Compare(a.ID, b.ID)
		}
		return cmp.Compare(a.rank(), b.rank())
	})
}

// OrderByName sorts one pool's files as far as their names tell: by id, and an id's by
// number, with those of earlier claims in front. Order keeps that where it has nothing better.
func OrderByName(files []File) {
	place := func(f File) int {
		if strings.Contains(f.Source, f.ID+".claim-") {
			return 0
		}
		return f.number()
	}
	slices.SortFunc(files, func(a, b File) int {
		if a.ID != b.ID {
			return cmp.Compare(a.ID, b.ID)
		}
		return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(a.Source, b.Source))
	})
}

// Latest keeps the last file of each id. The files must be in Order.
func Latest(files []File) (latest []File) {
	last := map[string]int{}
	for i, f := range files {
		last[f.ID] = i
	}
	for i, f := range files {
		if last[f.ID] == i {
			latest = append(latest, f)
		}
	}
	return latest
}

// Read parses files that are in Order, and checks no signature. It returns the oldest first.
func Read(files []File) (all []certificate.Certificate, unreadable []error) {
	all = []certificate.Certificate{}
	for _, f := range files {
		if c, err := f.parse(); err != nil {
			unreadable = append(unreadable, fmt.Errorf("%s: %w", f.Source, err))
		} else {
			all = append(all, c)
		}
	}
	sortByTime(all)
	return all, unreadable
}

// sortByTime keeps the certificates of one id in the order that they had.
func sortByTime(all []certificate.Certificate) {
	byID := map[string][]certificate.Certificate{}
	for _, c := range all {
		byID[c.ID] = append(byID[c.ID], c)
	}
	slices.SortStableFunc(all, func(a, b certificate.Certificate) int {
		return cmp.Or(a.Finished.Compare(b.Finished), cmp.Compare(a.ID, b.ID))
	})
	for i, c := range all {
		all[i], byID[c.ID] = byID[c.ID][0], byID[c.ID][1:]
	}
}
