package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// await waits until the cluster has removed each volume's object, or never will. It gets
// one object by its name every second, and looks at the others and their records less often.
func (adm *Admin) await(ctx context.Context, volumes []Volume) error {
	const surveyInterval = 20 * time.Second
	var stuck []error
	for began, surveyed := time.Now(), time.Now(); len(volumes) > 0; {
		_, there, err := adm.cluster.Reread(ctx, *volumes[0].Object)
		switch {
		case err != nil:
		case !there:
			volumes = volumes[1:]
		case time.Since(surveyed) < surveyInterval:
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		default:
			var now map[string]Volume
			now, err = adm.reread(ctx, volumes)
			surveyed = time.Now()
			volumes = slices.DeleteFunc(volumes, func(before Volume) bool {
				v, known := now[before.ID]
				if !known {
					return false
				}
				why := adm.stuck(before, v, time.Since(began))
				stuck = append(stuck, why)
				return why != nil
			})
		}
		if ctx.Err() != nil {
			return fmt.Errorf("stopped waiting, and the scrubs go on: %w", ctx.Err())
		} else if err != nil {
			return err
		}
	}
	return errors.Join(stuck...)
}

// reread looks at these volumes alone. It returns by id those that still have their object.
func (adm *Admin) reread(ctx context.Context, volumes []Volume) (map[string]Volume, error) {
	r := api.Request{Op: api.Survey, Volumes: true, OnlyIDs: true}
	var objects []client.Object
	for _, v := range volumes {
		o, there, err := adm.cluster.Reread(ctx, *v.Object)
		if err != nil {
			return nil, err
		}
		if id, notOurs := record.ParseID(o.Handle); there && notOurs == nil {
			objects, r.IDs = append(objects, o), append(r.IDs, id)
		}
	}
	answers, err := adm.callAll(ctx, adm.poolPods(), func(client.Pod) api.Request { return r })
	var view View
	j, now := newJoin(adm, objects, nil), map[string]Volume{}
	for _, a := range answers {
		view.take(a, j)
	}
	for _, v := range j.finish(view.Pools, objects, time.Now()) {
		if v.Object != nil {
			now[v.ID] = v
		}
	}
	return now, err
}

// stuck says how a delete is getting on, and returns an error if it never will.
func (adm *Admin) stuck(before, v Volume, waited time.Duration) error {
	// A record keeps the last failure through the start of the next attempt.
	if v.Scrub != nil && v.Scrub.Failure != "" && v.record.Scrub.Attempt > before.record.Scrub.Attempt+1 {
		return v.refusal("scrub-failed")
	}
	if err := v.checkNoHold(); err != nil {
		return err
	}
	if o := v.Object; o != nil && o.Policy != client.Delete {
		return problem.Conflict.Errorf("%s has been given the policy %s in the meantime, and stays", v, o.Policy)
	}
	if v.Scrub == nil && waited > 2*stalled {
		return problem.InProgress.Errorf("%s is deleted, but its scrub has not begun: `%s` says why", v, adm.Command("explain", v.Name))
	}
	if len(v.Findings) > 0 {
		adm.Say(v.String() + ": " + v.Findings[0].Text)
	}
	return nil
}
