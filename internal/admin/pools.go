package admin

import (
	"context"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// pool finds a pool by name, which may be empty where there is one, and by node.
func (adm *Admin) pool(view View, name, node string) (Pool, error) {
	found := slices.DeleteFunc(slices.Concat(view.Pools, view.Lost, view.Closed), func(p Pool) bool {
		return p.Name == "" || p.absent || name != "" && p.Name != name || node != "" && p.Node != node
	})
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1 && found[0].Name == found[len(found)-1].Name:
		return Pool{}, problem.Invalid.Errorf("several nodes have a pool %s: name one with --node", found[0].Name)
	case len(found) > 1:
		return Pool{}, problem.Invalid.Errorf("there are several pools: name one with --pool; `%s` lists them", adm.Command("pools", "list"))
	case slices.ContainsFunc(view.Pools, func(p Pool) bool { return p.Name == "" || p.absent }):
		return Pool{}, view.Partial()
	}
	return Pool{}, problem.NotFound.Errorf("there is no such pool: `%s` lists them", adm.Command("pools", "list"))
}

// LostPool finds a pool that Replace could be meant for.
func (adm *Admin) LostPool(ctx context.Context, name, node string) (Pool, error) {
	if !adm.HasState() {
		return Pool{}, problem.Invalid.Errorf("the pin is in the driver's state directory: name it with --state-dir")
	}
	view, err := adm.survey(ctx, false, nil)
	if err != nil {
		return Pool{}, err
	}
	p, err := adm.pool(view, name, node)
	switch {
	case err != nil:
		return p, err
	case p.err == nil:
		return p, problem.Refused.Errorf("%s is where it should be, so there is nothing to replace", p)
	case p.Identity == "":
		return p, problem.Refused.Errorf("%s has no pin, so there is nothing to replace: %w", p, p.err)
	}
	return p, nil
}

// Replace drops a pool's pin. Reports go on naming it until it is declared lost.
func (adm *Admin) Replace(ctx context.Context, p Pool) error {
	if p.loss.Signed == nil && p.retirement.Signed == nil {
		if err := adm.state.RememberPool(ctx, p.served()); err != nil {
			return err
		}
	}
	_, err := adm.Call(ctx, p.pod, api.Request{Op: api.Replace, Pool: p.Name})
	return err
}
