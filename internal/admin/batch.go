package admin

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Selection is the volumes that a command is given: by their names, or else all of a namespace.
type Selection struct {
	Names     []string
	Namespace string
}

// One reports whether it is a single name.
func (s Selection) One() bool { return len(s.Names) == 1 }

// Step is what a command will do to one volume.
type Step struct {
	Volume  Volume
	Passed  string // why nothing needs doing
	Refusal error  // why nothing can be done
}

// Batch is a command's plan. Making it changes nothing.
type Batch struct {
	Steps []Step

	view View
	gaps error // pools that may hold more of the namespace
}

// selectVolumes fails if any name means no volume, so that a slip changes nothing.
func (adm *Admin) selectVolumes(ctx context.Context, s Selection, find func(View, string) (Volume, error)) (b Batch, err error) {
	if b.view, err = adm.Volumes(ctx); err != nil {
		return b, err
	}
	for _, name := range s.Names {
		v, err := find(b.view, name)
		if err != nil {
			return Batch{}, err
		}
		if !slices.ContainsFunc(b.Steps, func(s Step) bool { return s.Volume.ID == v.ID && s.Volume.Name == v.Name }) {
			b.Steps = append(b.Steps, Step{Volume: v})
		}
	}
	if len(s.Names) > 0 {
		return b, nil
	}
	for _, v := range b.view.Volumes {
		// Another installation's tenant may have the same name.
		if v.Namespace == s.Namespace && (!v.hasRecord() || v.checkOurs() == nil && !b.view.endsWithItsCopy(v)) {
			b.Steps = append(b.Steps, Step{Volume: v})
		}
	}
	b.gaps = b.view.Partial()
	return b, nil
}

// endsWithItsCopy reports whether v is a cut's store that the delete of its copy scrubs.
// The baseline release ends a copy, or makes it ready, and leaves the store.
func (view View) endsWithItsCopy(v Volume) bool {
	_, found := unfinishedCopyOf(v, view.Volumes)
	return found
}

func (b *Batch) judge(decide func(Volume) (passed string, refusal error)) {
	for i := range b.Steps {
		b.Steps[i].Passed, b.Steps[i].Refusal = decide(b.Steps[i].Volume)
	}
}

// ToDo lists the volumes that the command will act on.
func (b Batch) ToDo() (volumes []Volume) {
	for _, s := range b.Steps {
		if s.Passed == "" && s.Refusal == nil {
			volumes = append(volumes, s.Volume)
		}
	}
	return volumes
}

// Incomplete is an error if the plan leaves out anything that was asked for.
func (b Batch) Incomplete() error {
	var all []error
	for _, s := range b.Steps {
		all = append(all, s.Refusal)
	}
	return errors.Join(append(all, b.gaps)...)
}

// Each acts on ToDo, a few at a time, and one that fails stops no other. Snapshots
// come last, as they inherit their volume's holds.
func (b Batch) Each(act func(Volume) error) error {
	var mu sync.Mutex
	var failed []error
	for _, snapshots := range []bool{false, true} {
		var g errgroup.Group
		g.SetLimit(8)
		for _, v := range b.ToDo() {
			if snapshots == (v.Kind == string(record.KindSnapshot)) {
				g.Go(func() error {
					err := act(v)
					mu.Lock()
					defer mu.Unlock()
					failed = append(failed, err)
					return nil
				})
			}
		}
		_ = g.Wait()
	}
	return errors.Join(failed...)
}
