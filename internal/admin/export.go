package admin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// ForBundle returns the certificates that a bundle gets: the view's, and those of
// the lost, swept and retired pools, which may have held any tenant's data. A damaged one may be another
// tenant's, so it is left out, and named.
func (v View) ForBundle() (files []audit.File, leftOut []string) {
	for _, f := range v.Certificates {
		if err := f.Damage(v.Keys); err != nil {
			leftOut = append(leftOut, f.Source+": "+err.Error())
		} else {
			files = append(files, f)
		}
	}
	aboutPools := v.poolEvents()
	for _, p := range v.Lost {
		aboutPools = append(aboutPools, p.loss)
	}
	for _, extra := range aboutPools {
		if !slices.ContainsFunc(files, func(f audit.File) bool { return f.ID == extra.ID }) {
			files = append(files, extra)
		}
	}
	audit.Order(files)
	return files, leftOut
}

// WriteStatement writes a bundle with the report and a signed list, both for the tenant's eyes.
func (adm *Admin) WriteStatement(ctx context.Context, w io.Writer, f audit.Filter) (s audit.Statement, view View, err error) {
	key, err := adm.SigningKey(ctx)
	if err != nil {
		return s, view, err
	}
	// A volume that ended outside the dates may have a snapshot or a clone that remains.
	undated := f
	undated.Since, undated.Before = time.Time{}, time.Time{}
	view, err = adm.survey(ctx, true, &undated)
	if err == nil && len(view.Certificates) == 0 {
		err = view.NoneReached()
	}
	if err != nil {
		return s, view, err
	}
	if len(f.Names) > 0 { // what cannot be read answers to no name, and stays a gap
		view.Certificates = slices.DeleteFunc(view.Certificates, func(file audit.File) bool {
			return file.Damage(view.Keys) == nil && !slices.ContainsFunc(f.Names, file.Answers)
		})
	}
	view.undated = slices.Clone(view.Certificates)
	view.Certificates = slices.DeleteFunc(view.Certificates, func(file audit.File) bool { return file.Damage(view.Keys) == nil && !f.Picks(file) })
	r := adm.report(view, f, withoutReasons)
	if errors.Is(view.copiesErr, problem.NotFound) {
		r.Mismatches = append(r.Mismatches, "the cluster keeps no copies of certificates, so one that was removed from its pool would not show")
	} else if view.copiesErr != nil && !view.lacksCopies() { // otherwise it is a gap of any report
		r.Gaps = append(r.Gaps, view.copiesErr.Error())
	}
	files, _ := view.ForBundle() // the report names what is left out
	for _, name := range f.Names {
		remains := slices.ContainsFunc(r.Remaining, func(left audit.Remainder) bool { return name == left.Name || name == left.ID })
		if _, err := adm.Named(view, []string{name}); err != nil && !remains {
			return s, view, err
		}
	}
	if len(r.Erased)+len(r.NotErased)+len(r.Remaining) == 0 {
		return s, view, cmp.Or(view.Partial(), problem.NotFound.Errorf("no volume and no certificate matches, so no bundle was written"))
	}
	s, err = audit.WriteStatement(w, r, files, view.Keys, key)
	return s, view, err
}
